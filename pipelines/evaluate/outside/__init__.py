"""Runners for published benchmarks, on the user's own copy of their data."""
