"""The exact forward pass: a model's files, identity, tokens, the graph and the reference kernels."""
