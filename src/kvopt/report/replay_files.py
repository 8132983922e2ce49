"""The files of a replay, in the reference Optimizer's layouts."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kvopt.analysis.templates import Templates, find_templates
from kvopt.arrays import Int64s, ratio
from kvopt.engine.results import InstanceResults, Results, Stays
from kvopt.engine.tree import Tree
from kvopt.files import OutputFiles, StrPath, require_file_name
from kvopt.report.csv_files import write_columns, write_rows


def write_results(results: Results, folder: StrPath, *, templates: bool = False) -> list[Path]:
    """Writes the hit-rate files, and the lifecycles and trees if the replay recorded them.

    `templates` adds the template analysis, which needs both.
    """
    with OutputFiles() as files:
        stage_results(results, Path(folder), files, lifecycle=True, tree=True, templates=templates)
    return files.paths


def stage_results(
    results: Results,
    folder: Path,
    files: OutputFiles,
    *,
    lifecycle: bool = False,
    tree: bool = False,
    templates: bool = False,
) -> None:
    for name, instance in results.instances.items():
        require_file_name(name, "instance id")
        has_reads = len(instance.timestamp_ns) > 0
        if has_reads:
            write_columns(files.stage(folder / f"{name}_hit_rates.csv"), hit_rate_columns(instance))
        if lifecycle and instance.stays and len(instance.stays.block):
            columns = lifecycle_columns(instance.stays, instance.block_keys)
            write_columns(files.stage(folder / f"{name}_lifecycle.csv"), columns)
        if tree and instance.tree:
            document = msgspec.json.encode({name: tree_document(name, instance.tree)})
            files.stage(folder / "radix_tree" / f"{name}_radix_tree.json").write_bytes(document)
        if templates:
            found, stem = find_templates(instance), f"{name}_template_prefix"
            if has_reads:
                _write_template_reads(files.stage(folder / f"{stem}_traces.csv"), instance, found)
            if found.templates:
                _write_templates(files.stage(folder / f"{stem}_summary.csv"), instance, found)


def hit_rate_columns(results: InstanceResults) -> dict[str, NDArray[Any]]:
    reads, input_tokens = results.reads, results.input_tokens
    local_blocks = results.local_hit_tokens // results.config.block_size
    tokens = {
        "LocalHit": results.local_hit_tokens,
        "RemoteHit": results.hit_tokens - results.local_hit_tokens,
        "Hit": results.hit_tokens,
    }
    tiers = [f"Tier{index}({tier.name})" for index, tier in enumerate(results.tiers)]
    tier_tokens = dict(zip(tiers, results.tier_hit_tokens.T, strict=True))
    acc_input = input_tokens.cumsum()
    return {
        "TimestampNs": reads.time_ns,
        "CachedBlocks": reads.tier_copies.sum(axis=1),
        "CachedBlocksAllInstances": reads.copies_everywhere,
        "ReadBlocks": reads.block_count,
        "LocalHitBlocks": local_blocks,
        "RemoteHitBlocks": results.hit_blocks - local_blocks,
        "HitBlocks": results.hit_blocks,
        "InputTokens": input_tokens,
        **{f"{kind}Tokens": hits for kind, hits in tokens.items()},
        **{f"{kind}Rate": ratio(hits, input_tokens) for kind, hits in tokens.items()},
        "AccReadBlocks": reads.block_count.cumsum(),
        "AccHitBlocks": results.hit_blocks.cumsum(),
        "AccInputTokens": acc_input,
        **{f"Acc{kind}Tokens": hits.cumsum() for kind, hits in tokens.items()},
        **{f"Acc{kind}Rate": ratio(hits.cumsum(), acc_input) for kind, hits in tokens.items()},
        "AccWriteBlocks": _blocks_offered_by(reads.time_ns, results),
        **{f"{tier}_HitTokens": hits for tier, hits in tier_tokens.items()},
        **{f"{tier}_HitRate": ratio(hits, input_tokens) for tier, hits in tier_tokens.items()},
        **{f"Acc{t}_HitRate": ratio(hits.cumsum(), acc_input) for t, hits in tier_tokens.items()},
        **{f"{t}_BlockNum": copies for t, copies in zip(tiers, reads.tier_copies.T, strict=True)},
    }


def lifecycle_columns(stays: Stays, block_keys: Int64s) -> dict[str, NDArray[Any]]:
    return {
        "BlockKey": block_keys[stays.block],
        "BirthTimeNs": stays.birth_ns,
        "DeathTimeNs": stays.death_ns,
        "LifespanNs": stays.death_ns - stays.birth_ns,
        "AccessCount": stays.reads,
        "LastAccessTimeNs": stays.last_access_ns,
        "IsAlive": stays.is_alive,
    }


def tree_document(instance_id: str, tree: Tree) -> dict[str, Any]:
    names = ["root_0", *(f"node_{node}" for node in range(1, len(tree)))]
    child_counts = tree.child_counts().tolist()
    nodes = [
        {
            "node_id": names[node],
            "parent_id": names[parent] if node else "",
            "access_count": int(tree.access_count[node]),
            "last_access_time": int(tree.last_access_ns[node]),
            "total_blocks": tree.keys[tree.span(node)].tolist(),
            "cached_blocks": tree.keys[tree.span(node)][tree.is_cached[tree.span(node)]].tolist(),
            "is_leaf": node > 0 and not child_counts[node],
        }
        for node, parent in enumerate(tree.parent.tolist())
    ]
    edges = [[node["parent_id"], node["node_id"]] for node in nodes[1:]]
    return {"instance_id": instance_id, "nodes": nodes, "edges": edges}


def _blocks_offered_by(times_ns: Int64s, results: InstanceResults) -> Int64s:
    """Goes by timestamp, so a write of the same instant counts even if it ran after the read."""
    steps = results.steps
    write_times, blocks = steps.time_ns[steps.is_write], steps.block_count[steps.is_write]
    order = np.argsort(write_times, kind="stable")  # single calls may come out of order
    offered: Int64s = np.concatenate([[0], blocks[order].cumsum()])
    return offered[np.searchsorted(write_times[order], times_ns, side="right")]


def _write_template_reads(path: Path, results: InstanceResults, found: Templates) -> None:
    reads, depths = results.reads, found.depth_of_read()
    columns = {
        "TraceId": map(results.trace.trace_id, reads.event.tolist()),
        "TemplateId": (f"T{n}" if n >= 0 else "NONE" for n in found.template_of_read.tolist()),
        "TotalBlocks": reads.block_count.tolist(),
        "HitBlocks": results.hit_blocks.tolist(),
        "TemplateDepth": depths.tolist(),
        "TemplateRatio": (f"{share:g}" for share in ratio(depths, reads.block_count).tolist()),
    }
    write_rows(path, list(columns), zip(*columns.values(), strict=True))


def _write_templates(path: Path, results: InstanceResults, found: Templates) -> None:
    templates = found.templates

    def sum_by_template(values: Int64s | int) -> list[int]:
        sums = np.zeros(len(templates) + 1, np.int64)  # the last is for reads of no template
        np.add.at(sums, found.template_of_read, values)
        return [int(total) for total in sums[:-1]]

    columns: dict[str, list[Any]] = {
        "TemplateId": [f"T{number}" for number in range(len(templates))],
        "PrefixDepth": [len(template.keys) for template in templates],
        "FanOut": [template.fan_out for template in templates],
        "NodeAccessCount": [template.access_count for template in templates],
        "PathBlockHitSum": [template.cached_block_reads for template in templates],
        "MatchedTraceCount": sum_by_template(1),
        "MatchedHitBlocksSum": sum_by_template(results.hit_blocks),
        "MatchedTotalBlocksSum": sum_by_template(results.reads.block_count),
        "PrefixKeys": [", ".join(map(str, template.keys)) for template in templates],
    }
    write_rows(path, list(columns), zip(*columns.values(), strict=True))
