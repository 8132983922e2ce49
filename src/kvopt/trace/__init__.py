"""Traces: reading them, and holding them as columns."""
