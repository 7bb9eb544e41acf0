"""Benchmarks. Each prints its figures beside a baseline from the same run."""
