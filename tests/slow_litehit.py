"""An obvious LRU cache of one capacity, as the judge of the one-pass curves."""

# Each request's keys, and its input tokens.
EXAMPLE = [("abcd", 70), ("abx", 48), ("pq", 40), ("abcd", 64), ("abxy", 79), ("pq", 32)]


class SlowLru:
    def __init__(self, capacity, ttl=0):
        self.capacity, self.ttl = capacity, ttl
        self.last_access = {}  # oldest first

    def visit(self, keys, time):
        if self.ttl:
            self.last_access = {k: t for k, t in self.last_access.items() if time - t < self.ttl}
        hits = next((n for n, key in enumerate(keys) if key not in self.last_access), len(keys))
        for key in reversed(keys):
            self.last_access.pop(key, None)
            self.last_access[key] = time
        while len(self.last_access) > self.capacity:
            del self.last_access[next(iter(self.last_access))]
        return hits


def hits_at(runs, capacity):
    return sum(min(max(capacity - start + 1, 0), length) for start, length in runs)


def random_prompts(rng, count, longest_addition=6):
    """Lists of keys, each key unique to its prefix."""
    prompts, next_key = [[]], 1
    for _ in range(count):
        earlier = rng.choice(prompts[-20:])
        added = rng.randint(0, longest_addition)
        kept = rng.choice([len(earlier), rng.randint(0, len(earlier))])
        prompts.append([*earlier[:kept], *range(next_key, next_key + added)])
        next_key += added
    return prompts[1:]
