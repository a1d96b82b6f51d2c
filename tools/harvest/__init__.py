"""The parts of tools/activations.py: text, contexts, model, rows and shards, in that order."""
