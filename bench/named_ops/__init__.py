"""The parts of bench/ops.py."""
