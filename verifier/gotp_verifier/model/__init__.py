"""The exact forward pass: checkpoints, identity, tokens, the graph and the reference kernels."""
