"""Replay LLM serving traces to predict KV-cache hit rates."""

from kvopt.freshness import require_fresh_extensions

__version__ = "0.1.0"

require_fresh_extensions()
