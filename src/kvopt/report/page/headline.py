"""The report's answer: in three sentences, and as JSON data."""

from dataclasses import asdict
from typing import Any

from kvopt.analysis.findings import Report
from kvopt.config.cache_settings import DEFAULT_POLICY
from kvopt.report.charts.capacity import short_capacity
from kvopt.report.plan_report import plan_data
from kvopt.report.text import percent
from kvopt.report.trace_summary import trace_data


def headline(report: Report) -> list[str]:
    ceiling, curve = report.ceiling, report.curve
    if not (ceiling.hit_tokens or curve.ceiling.hit_tokens):
        return [
            "The ceiling is 0%: no request repeats a full block of an earlier one.",
            "No capacity helps, so buy no cache for this traffic.",
            "No policy helps either.",
        ]
    enough, contest = report.enough, report.contests[0]
    size = capacity_text(report, f"{enough.capacity_blocks}blocks")
    each = " for each instance" if report.cache.routing == "by_id" else ""
    reach = "reaches 95% of that"
    if curve.ceiling.hit_tokens != ceiling.hit_tokens:
        reach = (
            f"reaches 95% of the {percent(curve.ceiling.hit_rate)} that is possible if each "
            "request's full blocks are stored at once"
        )
    best, usual = contest.totals[contest.winner], contest.totals[DEFAULT_POLICY]
    rival = f", against {percent(usual.hit_rate)} for the usual {DEFAULT_POLICY}"
    return [
        f"The ceiling is {percent(ceiling.hit_rate)}: "
        "even an unlimited cache hits no more of the input tokens.",
        f"An LRU cache of {size}{each} {reach}, a hit rate of {percent(enough.hit_rate)}.",
        f"At {capacity_text(report, contest.capacity)} the best policy that an engine could run is "
        f"{contest.winner}, with {percent(best.hit_rate)}"
        f"{rival if contest.winner != DEFAULT_POLICY else ''}.",
    ]


def capacity_text(report: Report, capacity: str) -> str:
    blocks = report.curve.at(capacity).capacity_blocks
    if blocks is None:
        return "unlimited capacity"
    return short_capacity(blocks, report.curve.block_bytes)


def report_data(report: Report) -> dict[str, Any]:
    totals, contest = report.totals, report.contests[0]
    return {
        "headline": headline(report),
        **trace_data(report.trace),
        "ceiling_hit_tokens": report.ceiling.hit_tokens,
        "ceiling_hit_rate": report.ceiling.hit_rate,
        "capacity_for_95_percent": asdict(report.enough),
        "best_policy": contest.winner,
        "capacity": report.cache.capacity,
        "policy": report.cache.policy,
        "requests": totals.requests,
        "input_tokens": totals.input_tokens,
        "hit_tokens": totals.hit_tokens,
        "hit_rate": totals.hit_rate,
        "misses": report.misses,
        "workload": asdict(report.workload) | {"reuse_tokens_by_gap": report.reuse_tokens_by_gap},
        "hottest_prefixes": list(map(asdict, report.hot_prefixes)),
        "policies": [
            {
                "capacity": c.capacity,
                "policy": name,
                "hit_tokens": t.hit_tokens,
                "hit_rate": t.hit_rate,
            }
            for c in report.contests
            for name, t in c.totals.items()
        ],
        "plan": report.plan and plan_data(report.plan),
    }
