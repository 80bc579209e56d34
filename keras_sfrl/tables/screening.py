"""Keeps out the columns that would let the label or an ignored column back in."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_sfrl.frames.cells import Levels, names_a_flag_of, same_cells, warn
from keras_sfrl.tables.schema import LeftOut


def screen(twins: pd.DataFrame, withheld: Sequence[pd.Series]) -> None:
    """`twins` are all the columns of one name."""
    cells, *others = (cells for _, cells in twins.items())
    if cells.isna().all():
        raise LeftOut("empty")
    if not all(same_cells(cells, other) for other in others):
        raise LeftOut("several different columns have this name")
    for other in withheld:
        # pandas renames the second "race" of a file to "race.1".
        is_renamed = re.fullmatch(rf"{re.escape(other.name)}(\.\d+)?", cells.name, re.I)
        if is_renamed or _repeats(cells, other):
            raise LeftOut(f"repeats the ignored column {other.name!r}")


def screen_for_label(cells: pd.Series, labels: pd.Series, classes: np.ndarray) -> None:
    """A column of the labels' name, a copy of them, or one filled in only with them."""
    known = classes >= 0
    if isinstance(labels.name, str) and cells.name == labels.name.strip():
        raise LeftOut("the label")
    if same_cells(cells[known], labels[known]):
        raise LeftOut("the label")
    pairs = _pairs(cells[known], pd.Series(classes[known]))
    if pairs is None:
        return
    is_unfilled = not known.all() and (Levels.of(cells[~known]).codes < 0).all()
    if _is_named_after(cells, labels) or (is_unfilled and pairs.own.is_unique):
        raise LeftOut("the label")
    if pairs.own.is_unique:
        warn(
            f"The column {cells.name!r} gives away every label. If the labels were "
            "made from it, ignore it."
        )


def _repeats(cells: pd.Series, ignored: pd.Series) -> bool:
    """As a copy, in other codes, as a one-hot flag, or as `age_band` repeats `age`."""
    try:
        if same_cells(cells, ignored) or names_a_flag_of(cells.name, ignored):
            return True
        pairs = _pairs(cells, ignored)
    except ValueError:  # An ignored column may hold anything, such as lists.
        return False
    if pairs is None:
        return False
    uses = pairs.own.value_counts()
    is_flag = len(uses) == 2 and uses.min() == 1
    return is_flag or pairs.own.is_unique or _is_named_after(cells, ignored)


def _is_named_after(cells: pd.Series, other: pd.Series) -> bool:
    name = re.escape(str(other.name).strip())
    return bool(re.search(rf"(^|[\W_]){name}[\W_]", cells.name, re.I))


def _pairs(cells: pd.Series, other: pd.Series) -> pd.DataFrame | None:
    """The distinct pairs of codes, if each value of `other` settles that of `cells`.

    Values must repeat, or any two columns of measurements would.
    """
    for rows in (slice(100), slice(None)):  # Most pairs fail near the top.
        own, theirs = (Levels.of(each.iloc[rows]).codes for each in (cells, other))
        # A flag may be a tick or nothing.
        is_known = (theirs >= 0) & ((own >= 0) | (own.max() < 1))
        pairs = pd.DataFrame({"own": own, "theirs": theirs})[is_known].drop_duplicates()
        if not pairs.theirs.is_unique:
            return None
    is_telling = pairs.own.nunique() > 1 and is_known.sum() >= max(20, 3 * len(pairs))
    return pairs if is_telling else None
