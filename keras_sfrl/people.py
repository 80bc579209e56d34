"""Keeps all rows of one person on one side of a split.

`people` numbers each row's person from 0 up. None means that each row is its own.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

People = np.ndarray | None


def joined(*numberings: People) -> People:
    """Rows are one person's if any of the numberings links them, however indirectly."""
    codes = [np.unique(n, return_inverse=True)[1] for n in numberings if n is not None]
    if not codes:
        return None
    rows = np.arange(len(codes[0]))
    links = sparse.hstack([sparse.coo_array((rows + 1, (rows, c))) for c in codes])
    graph = sparse.block_array([[None, links], [links.T, None]])
    count, people = csgraph.connected_components(graph, directed=False)
    return None if count == len(rows) else people[: len(rows)]


def representatives(people: People, classes: np.ndarray) -> np.ndarray:
    """A row for each person who has a class: one of the rarest class that they have."""
    rows = np.flatnonzero(classes >= 0)
    if people is None:
        return rows
    rows = rows[np.argsort(np.bincount(classes[rows])[classes[rows]], kind="stable")]
    return np.sort(rows[np.unique(people[rows], return_index=True)[1]])


def one_row_each(people: People, rows: np.ndarray) -> np.ndarray:
    """Of those `rows`, a random one for each person, so that they are independent."""
    if people is None:
        return rows
    rows = np.random.default_rng(0).permutation(rows)
    return np.sort(rows[np.unique(people[rows], return_index=True)[1]])


def with_their_others(rows: np.ndarray, people: People, count: int) -> np.ndarray:
    """For each of `count` rows, whether it is among `rows` or of a person who is."""
    people = np.arange(count) if people is None else people
    return np.isin(people, people[rows])


def among(people: People, rows: np.ndarray) -> People:
    return None if people is None else people[rows]
