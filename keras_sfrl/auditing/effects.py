"""Design effects: how many times a figure's variance grows because people repeat.

Rows divided by it are worth as many independent ones (Korn and Graubard).
"""

import numpy as np
import pandas as pd
from scipy import sparse

# The squared residual of an imagined person whose rows all agree. With less, intervals
# fall short where a model always fails a few people, whom a sample can easily miss.
DOUBT = 0.5


def rate_effects(
    rows: sparse.csr_array, hits: sparse.csr_array, outcomes: int = 1
) -> np.ndarray:
    """Of each rate, from its `rows` and `hits` by person, which is the first axis.

    Each column of `rows` serves `outcomes` adjacent columns of `hits`.
    """
    rows.sort_indices()  # For the look-up below.
    found = hits.tocoo()
    own_rows = rows[found.row, found.col // outcomes] if found.nnz else 0
    total, total_squared = (
        np.bincount(rows.indices, part, rows.shape[1]).repeat(outcomes)
        for part in (rows.data, rows.data**2)
    )
    hit, hit_squared, product = (
        np.bincount(found.col, found.data * factor, hits.shape[1])
        for factor in (1, found.data, own_rows)
    )
    rate, kish = _ratio(hit, total), _ratio(total_squared, total)
    # Squares are multiplied out, so that no array is of people by outcomes.
    shared = rate**2 * total_squared - 2 * rate * product
    return _effects(
        hit * (1 - rate), shared + hit_squared, shared + product, kish, DOUBT * kish**2
    )


def mean_effects(
    cell: np.ndarray,
    cells: int,
    person: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | float = 1.0,
    doubt: float = DOUBT,
) -> np.ndarray:
    """Of each cell's weighted mean of `values`, which span about 0 to 1."""
    weights = np.broadcast_to(weights, cell.shape)
    member, keys = pd.factorize(person * cells + cell)
    total, total_squared = (np.bincount(cell, w, cells) for w in (weights, weights**2))
    off = values - _ratio(np.bincount(cell, weights * values, cells), total)[cell]
    size, own, own_squared = (
        np.bincount(member, weights * factor) for factor in (1, off, off**2)
    )
    size_squared, observed, identical = (
        np.bincount(keys % cells, part, cells)
        for part in (size**2, own**2, size * own_squared)
    )
    independent = np.bincount(cell, (weights * off) ** 2, cells)
    kish, usual = _ratio(size_squared, total_squared), _ratio(size_squared, total)
    return _effects(independent, observed, identical, kish, doubt * usual**2)


def _effects(
    independent: np.ndarray,
    observed: np.ndarray,
    identical: np.ndarray,
    kish: np.ndarray,
    imagined: np.ndarray,
) -> np.ndarray:
    """The cluster-robust effect, or more where the rows say too little to trust it.

    Args:
        independent: the sum of the rows' squared residuals.
        observed: the same of the people's summed residuals.
        identical: what `observed` would be if each person's rows were all alike.
        kish: the effect in that case.
        imagined: what a person of the usual size, with rows all alike, adds to both.
    """
    # The imagined person decides the correlation at a rate of 0 or 1, raises it among
    # few people, and hardly counts among many. Only pairs of different rows tell.
    imagined = imagined * (1 - 1 / np.maximum(kish, 1))
    agreement, most = (each - independent + imagined for each in (observed, identical))
    correlated = 1 + _ratio(agreement, most) * (kish - 1)
    effects = np.maximum(correlated, _ratio(observed, independent))
    return np.where(kish > 1, np.maximum(effects, 1), 1)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, np.zeros(len(top)), where=bottom > 0)
