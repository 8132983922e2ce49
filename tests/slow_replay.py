"""A slow, obvious model of the replay, by which the engine is judged.

It shares nothing with the engine. A block is the tuple of its prefix's keys, and a queue is a
list with its old end first.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from slow_policies import make_policy

EDGE_DEFAULTS = {
    "write_mode": "write_through",
    "access_propagation_enabled": True,
    "promote_enabled": True,
    "selective_write_threshold": 2,
}


@dataclass
class Stay:
    key: int
    birth: int
    last_access: int
    anchor: int
    ttl: int | None
    reads: int = 0
    death: int | None = None


@dataclass
class Copy:
    time: int
    hits: int = 0


@dataclass(eq=False)
class Node:
    parent: "Node | None"
    blocks: list = field(default_factory=list)
    children: list = field(default_factory=list)
    access_count: int = 0
    last_access: int = 0


def prefixes(keys):
    return [tuple(keys[: n + 1]) for n in range(len(keys))]


class Instance:
    def __init__(self, config, group):
        self.group = group
        self.policy = config["eviction_policy_type"]
        self.block_size = config["block_size"]
        self.block_bytes = config["block_size"] * config["bytes_per_token"]
        self.copies = [{} for _ in group.limits]
        self.policies = [make_policy(config, self, copies) for copies in self.copies]
        self.cached, self.stays, self.rows, self.latest = {}, [], [], 0
        self.root, self.node_of = Node(None), {}
        self.fate, self.misses = {}, Counter()

    def tiers_of(self, block):
        return [tier for tier, copies in enumerate(self.copies) if block in copies]

    def in_visiting_order(self, blocks):
        return blocks[::-1] if self.policy == "prefix_lru" else blocks

    def add(self, block, tier, now):
        if block not in self.copies[tier]:
            self.copies[tier][block] = Copy(now)
            self.policies[tier].add(block)

    def store(self, block, tier, now):
        self.add(block, tier, now)
        if self.group.edge(tier, "write_mode") == "write_through":
            self.store(block, tier + 1, now)

    def touch(self, block, now):
        for tier in range(self.tiers_of(block)[0], len(self.copies)):
            if block in self.copies[tier]:
                self.copies[tier][block].time = now
                self.policies[tier].touch(block)
            if not self.group.edge(tier, "access_propagation_enabled"):
                break

    def read(self, keys, input_len, now):
        self.group.sweep(now)
        self.latest = now
        blocks = prefixes(keys)
        hits = blocks[: next((n for n, b in enumerate(blocks) if b not in self.cached), len(keys))]
        self.misses["no_key"] += input_len - len(keys) * self.block_size
        for block in blocks[len(hits) :]:
            self.misses[self.fate.get(block, "never_seen")] += self.block_size
            self.fate.setdefault(block, "not_yet_written")
        for node in {self.node_of[block] for block in hits}:
            node.access_count, node.last_access = node.access_count + 1, now
        tier_hits, copies_before = [0] * len(self.copies), sum(map(len, self.copies))
        for block in self.in_visiting_order(hits):
            tier_hits[self.hit(block, now)] += 1
        if sum(map(len, self.copies)) > copies_before:
            self.group.enforce(self, now)
        self.rows.append((now, tier_hits, [len(copies) for copies in self.copies]))

    def hit(self, block, now):
        top, stay, edge = self.tiers_of(block)[0], self.cached[block], self.group.edge
        stay.reads, stay.last_access = stay.reads + 1, now
        if self.group.config.get("ttl_refresh_on_read", True):
            stay.anchor = now
        self.copies[top][block].hits += 1
        self.touch(block, now)
        selective = edge(top, "write_mode") == "write_through_selective"
        if selective and self.copies[top][block].hits >= edge(top, "selective_write_threshold"):
            self.store(block, top + 1, now)
        for tier in reversed(range(top)):
            if not edge(tier, "promote_enabled"):
                break
            self.add(block, tier, now)
        return top

    def write(self, keys, ttl_us, now):
        self.group.sweep(now)
        self.latest = now
        default = self.group.config.get("default_block_ttl_seconds", 0)
        ttl = None
        if self.policy == "ttl" and default != 0 and ttl_us >= 0:
            ttl = ttl_us * 1000 if ttl_us else (default * 10**9 if default > 0 else None)
        blocks = prefixes(keys)
        born = [block for block in blocks if block not in self.cached]
        for block in born:
            self.cached[block] = Stay(block[-1], now, now, now, ttl)
            self.stays.append(self.cached[block])
            self.fate[block] = "behind_missing_block"
        for block in self.in_visiting_order(blocks):
            if block in born:
                if self.policy != "prefix_lru":
                    self.place(block, now)
                self.store(block, 0, now)
                continue
            if self.group.config.get("ttl_refresh_on_write"):
                self.cached[block].anchor = now
            if self.policy == "prefix_lru":
                self.touch(block, now)
        for block in born:
            self.place(block, now)
        self.group.enforce(self, now)

    def place(self, block, now):
        if block not in self.node_of:
            node = self.node_of.get(block[:-1], self.root)
            if node.blocks and node.blocks[-1] != block[:-1]:
                cut = node.blocks.index(block[:-1]) + 1
                lower = Node(node, node.blocks[cut:], node.children)
                lower.access_count, lower.last_access = node.access_count, node.last_access
                for child in lower.children:
                    child.parent = lower
                self.node_of |= dict.fromkeys(lower.blocks, lower)
                node.blocks, node.children = node.blocks[:cut], [lower]
            if node is self.root or node.children:
                node.children.append(Node(node))
                node = node.children[-1]
            node.blocks.append(block)
            self.node_of[block] = node
        self.node_of[block].last_access = now

    def bury(self, deaths, cause):
        nodes = {self.node_of[block] for block in deaths}
        for block, time in deaths.items():
            self.cached.pop(block).death = time
            self.fate[block] = cause
        while empty := [n for n in nodes if not n.children and not self.cached.keys() & n.blocks]:
            for node in empty:
                nodes.remove(node)
                node.parent.children.remove(node)
                for block in node.blocks:
                    del self.node_of[block]


class Group:
    def __init__(self, config, eviction):
        self.config, self.strategy = config, config.get("tier_strategy", {})
        self.mode = eviction.get("eviction_mode", 3)
        self.batch = eviction.get("eviction_batch_size_per_instance", 100)
        self.storages = [{"capacity": config.get("quota_capacity")}]
        if self.strategy.get("hierarchical_eviction_enabled"):
            self.storages = sorted(config["storages"], key=lambda storage: storage["priority"])
        share = config.get("used_percentage", 1.0)
        sizes = [storage["capacity"] for storage in self.storages]
        self.limits = [math.inf if gb < 0 else int(int(gb * 2**30) * share) for gb in sizes]
        self.instances = {c["instance_id"]: Instance(c, self) for c in config["instances"]}

    def edge(self, tier, setting):
        if tier + 1 == len(self.limits):
            return None
        name = self.storages[tier]["unique_name"]
        flows = [flow for flow in self.strategy.get("tier_flows", []) if flow["from_tier"] == name]
        return (EDGE_DEFAULTS | self.strategy | (flows[0] if flows else {}))[setting]

    def sweep(self, now):
        for instance in self.instances.values():
            ends = {b: s.anchor + s.ttl for b, s in instance.cached.items() if s.ttl is not None}
            expired = {block: end for block, end in ends.items() if now > end}
            for block in expired:
                for tier in instance.tiers_of(block):
                    instance.policies[tier].remove(block)
                    del instance.copies[tier][block]
            instance.bury(expired, "expired")

    def enforce(self, acting, now):
        everyone = list(self.instances.values())
        for tier, limit in enumerate(self.limits):
            removed = []
            while (
                excess := sum(len(i.copies[tier]) * i.block_bytes for i in everyone) - limit
            ) > 0:
                count = self.batch
                if self.mode == 3:
                    count = min(count, -(-excess // acting.block_bytes))
                payers = everyone if self.mode == 1 else [acting]
                taken = [(i, block) for i in payers for block in i.policies[tier].take(count)]
                if not taken:
                    break
                removed += taken
            if self.edge(tier, "write_mode") == "cascading":
                for instance, block in removed:
                    instance.store(block, tier + 1, now)
        for instance in everyone:
            instance.bury({b: now for b in instance.cached if not instance.tiers_of(b)}, "evicted")


def slow_replay(events, config):
    """Returns the instances by id."""
    groups = [
        Group(group, config.get("eviction_params", {})) for group in config["instance_groups"]
    ]
    instances = {name: i for group in groups for name, i in group.instances.items()}
    delay = config.get("trace_replay", {}).get("write_delay_ns", 1)
    pending = []

    def run_writes_due_by(time):
        while pending and pending[0][0] <= time:
            due, event = pending.pop(0)
            instances[event["instance_id"]].write(event["keys"], event.get("ttl_us", 0), due)

    for event in sorted(events, key=lambda event: event["timestamp_ns"]):
        now, instance = event["timestamp_ns"], instances.get(event["instance_id"])
        run_writes_due_by(now)
        if instance is None:
            continue
        if event["type"] == "write":
            instance.write(event["keys"], event.get("ttl_us", 0), now)
        elif event.get("query_type", "prefix_match") == "prefix_match":
            instance.read(event["keys"], event["input_len"], now)
            if event["type"] == "request":
                pending.append((now + delay, event))
    run_writes_due_by(math.inf)
    return instances
