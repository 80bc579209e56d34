"""The rows that every model trains on and is tested on, split by split."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

TEST_EVERY = 5


class Split(NamedTuple):
    """Positions of rows.

    Attributes:
        training: those to train on, with or without their labels.
        labeled: for each of those, whether the models get its label.
        test: those to test on, which are rows of the audit table if there is one.
    """

    seed: int
    training: np.ndarray
    labeled: np.ndarray
    test: np.ndarray


def split_rows(
    has_label: np.ndarray,
    audit_has_label: np.ndarray | None,
    labeled: int | None,
    seeds: Sequence[int],
) -> Iterator[Split]:
    """Tests on a fifth of the labeled rows, or on half of the audit table.

    Were the whole audit table used each time, the splits would not show its own noise.
    """
    for seed in seeds:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(has_label))
        if audit_has_label is None:
            test = order[has_label[order]][: has_label.sum() // TEST_EVERY]
            order = order[~np.isin(order, test)]
        else:
            test = rng.permutation(np.flatnonzero(audit_has_label))
            test = test[: len(test) // 2]
        is_labeled = has_label[order]
        if labeled is not None:
            if not 0 < labeled <= is_labeled.sum():
                raise ValueError(
                    f"Up to {is_labeled.sum():,} training rows can keep their labels. "
                    f"Received: labeled={labeled}"
                )
            is_labeled &= is_labeled.cumsum() <= labeled
        yield Split(seed, order, is_labeled, test)


def overlap(has_audit_table: bool) -> float:
    """Nadeau and Bengio's allowance for shared rows: the tested over the rest."""
    return 1.0 if has_audit_table else 1 / (TEST_EVERY - 1)


def also_audited(
    rows: np.ndarray, has_label: np.ndarray, audit_rows: np.ndarray
) -> np.ndarray:
    """Which of the `rows` are among the `audit_rows` too, by their fingerprints.

    Strangers look alike too, so none count unless audit rows have a look-alike in
    `rows` clearly more often than those do among themselves.
    """
    own, audited = pd.Series(rows), pd.Series(audit_rows)
    chance = own.duplicated(keep=False).mean()
    noise = np.sqrt(chance * (1 - chance) * (1 / len(audited) + 2 / len(own)))
    if audited.isin(own).mean() <= chance + 3 * noise:
        return np.zeros(len(rows), bool)
    # Each audit row accounts for one look-alike, and a labeled one would leak the most.
    own = own.iloc[np.argsort(~has_label, kind="stable")]
    is_taken = own.groupby(own).cumcount() < own.map(audited.value_counts())
    return is_taken.sort_index().to_numpy()
