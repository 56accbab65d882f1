"""Keeping twins and near-duplicates on one side of every split."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer

from gotp_verifier.model.reference import pieces

from ...support.stats import Array

# Templated texts can chain into one giant group. The bar then rises until no group has this share.
_LARGEST_SHARE = 0.1
WORD = r"(?u)\w+|\S"


def twin_groups(texts: Sequence[str], given: Sequence[str | None], likeness: float, words: str = WORD) -> Array:
    """Join the given groups, and any two texts whose TF-IDF cosine is above `likeness`."""
    counts = TfidfVectorizer(token_pattern=words).fit_transform([text.strip() or "." for text in texts])
    blocks = []
    for rows in pieces(len(texts), len(texts), size=2**23):
        block = counts[rows] @ counts.T
        blocks.append(block.multiply(block > likeness))
    similar = sparse.vstack(blocks).tocsr()

    first: dict[str, int] = {}
    leaders = [row if name is None else first.setdefault(name, row) for row, name in enumerate(given)]
    declared = sparse.csr_matrix((np.ones(len(texts), bool), (range(len(texts)), leaders)), shape=similar.shape)
    largest = max(_LARGEST_SHARE * len(texts), 2 * np.bincount(leaders).max())
    for bar in np.linspace(likeness, 0.999, 5):
        groups: Array = connected_components(declared + (similar > bar), directed=False)[1]
        if np.bincount(groups).max() <= largest:
            break
    return groups
