"""Benchmarks of whole commands, each beside what it is held to in the same run."""
