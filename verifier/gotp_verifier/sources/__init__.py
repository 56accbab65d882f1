"""Finding what a decision needs: models, packs, keys and policy files. Only this layer uses the network."""
