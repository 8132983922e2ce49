"""The command line: a small module per command."""
