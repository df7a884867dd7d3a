"""Measurements that are too slow or too noisy for tests. Each file runs as a script."""
