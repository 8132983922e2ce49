"""The policies of the slow model. `copies` maps each block of a tier to its copy, by age."""

import math


def select(entries, count, time):
    def sift(start, size, value):
        gap = start
        while 2 * gap + 1 < size:
            child = 2 * gap + 2
            if child == size or time(entries[child]) < time(entries[child - 1]):
                child -= 1
            entries[gap], gap = entries[child], child
        while gap != start and time(entries[(gap - 1) // 2]) < time(value):
            entries[gap], gap = entries[(gap - 1) // 2], (gap - 1) // 2
        entries[gap] = value

    for start in reversed(range(count // 2)):
        sift(start, count, entries[start])
    for position in range(count, len(entries)):
        if time(entries[position]) < time(entries[0]):
            value, entries[position] = entries[position], entries[0]
            sift(0, count, value)
    for position in reversed(range(1, count)):
        value, entries[position] = entries[position], entries[0]
        sift(0, position, value)


class Policy:
    def __init__(self, params, instance, copies):
        self.params, self.instance, self.copies, self.queue = params, instance, copies, []

    def time(self, block):
        return self.copies[block].time

    def add(self, block):
        self.queue.append(block)

    def touch(self, block):
        self.queue.remove(block)
        self.queue.append(block)

    def remove(self, block):
        self.queue.remove(block)

    def evicted(self, blocks):
        for block in blocks:
            self.remove(block)
            del self.copies[block]
        return blocks

    def take(self, count):
        return self.evicted(
            self.queue[:count] if self.params.get("fallback_on_pressure", 1) else []
        )


class Sharded(Policy):
    """One list holds all the shards' queues, interleaved."""

    def take(self, count):
        shards = max(1, self.params.get("shard_count", 1024))
        picks = min(max(1, self.params.get("sample_times", 32)), shards)
        wanted = max(
            count, int(max(1, self.params.get("eviction_amplification_factor", 1)) * count)
        )
        sample = []
        for _ in range(picks):
            queues = {}
            for block in self.queue:
                if block not in sample:
                    queues.setdefault(block[-1] % 2**64 % shards, []).append(block)
            if queues and len(sample) < wanted:
                oldest = min(queues, key=lambda shard: (self.time(queues[shard][0]), shard))
                sample += queues[oldest][: math.ceil(wanted / picks)]
        if len(sample) > count:
            select(sample, count, self.time)
        for block in sample[count:]:
            self.queue.remove(block)
            self.queue.insert(0, block)
        return self.evicted(sample[:count])


class Random(Policy):
    state = 0x12345678ABCDEF01

    def draw(self):
        self.state ^= (self.state << 13) % 2**64
        self.state ^= self.state >> 7
        self.state ^= (self.state << 17) % 2**64
        return self.state

    def touch(self, block):
        pass

    def remove(self, block):
        self.queue[self.queue.index(block)] = self.queue[-1]
        self.queue.pop()

    def take(self, count):
        size = min(int(self.instance.group.batch / self.params["sample_rate"]), len(self.queue))
        sample = [self.queue[self.draw() % len(self.queue)] for _ in range(size)]
        select(sample, min(count, size), self.time)
        return self.evicted(list(dict.fromkeys(sample[:count])))


class LeafAware(Policy):
    def is_bare(self, node):
        return not any(block in self.copies for child in node.children for block in child.blocks)

    def add(self, block):
        if not self.instance.node_of[block].children:
            self.queue.append(block)

    def touch(self, block):
        if block in self.queue:
            super().touch(block)

    def take(self, count):
        taken = []
        while len(taken) < count and self.copies:
            if self.queue:
                block = self.queue.pop(0)
                if not self.is_bare(self.instance.node_of[block]):
                    continue
            else:
                block = min(self.copies, key=self.time)
            del self.copies[block]
            taken.append(block)
            parent = self.instance.node_of[block].parent
            if self.is_bare(parent):
                for other in parent.blocks:
                    if other in self.copies and other not in self.queue:
                        self.queue.insert(self.place_to_reenter(self.time(other)), other)
        return taken

    def place_to_reenter(self, time):
        times = [self.time(block) for block in self.queue]
        if not times:
            return 0
        if time >= times[-1]:
            return max((n + 1 for n, other in enumerate(times) if other >= time), default=0)
        if time <= times[0]:
            return min((n for n, other in enumerate(times) if other <= time), default=len(times))
        return len(times) if times[-1] - time < time - times[0] else 0


def make_policy(config, instance, copies):
    kinds = {"lru": Sharded, "random_lru": Random, "leaf_aware_lru": LeafAware}
    kind = kinds.get(config["eviction_policy_type"], Policy)
    return kind(config.get("eviction_policy_params", {}), instance, copies)
