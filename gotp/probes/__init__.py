"""Making probe packs and judging them: training, evidence, and the recipe of the reference packs."""
