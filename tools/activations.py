#!/usr/bin/env python3
"""Write a language model's activations as shards or a pipe. See docs/activations.md."""

import sys

from harvest.cli import main

if __name__ == "__main__":
    sys.exit(main())
