"""The rows that every model trains on and is tested on, split by split."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_sfrl.people import People, representatives, with_their_others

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
    people: People = None,
    is_picked: np.ndarray | bool = False,
) -> Iterator[Split]:
    """Tests on a fifth of the labeled rows, or on half of the audit table.

    Were the whole audit table used each time, the splits would not show its own noise.
    `people` are those of the rows that may be tested on, and count in their place.
    Picked rows are never tested on.
    """
    for seed in seeds:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(has_label))
        may_test = (
            has_label & ~np.asarray(is_picked)
            if audit_has_label is None
            else audit_has_label
        )
        firsts = representatives(people, np.where(may_test, 0, -1))
        if audit_has_label is None:
            chosen = order[np.isin(order, firsts)][: len(firsts) // TEST_EVERY]
        else:
            chosen = rng.permutation(firsts)[: len(firsts) // 2]
        is_apart = with_their_others(chosen, people, len(may_test))
        test = chosen if people is None else np.flatnonzero(is_apart & may_test)
        if audit_has_label is None:
            order = order[~is_apart[order]]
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
