"""Trace formats that users add, written as for the reference Optimizer's converter."""
