"""The PyTorch trainers that saetape is measured against, and the harness that times them."""
