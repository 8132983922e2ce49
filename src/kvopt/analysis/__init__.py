"""Functions from a trace and settings to data."""
