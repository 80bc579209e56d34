"""Which examples are unlabeled, which labeled, and which kept for the audit."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_sfrl import checks
from keras_sfrl.frames.cells import Levels
from keras_sfrl.people import People, joined, representatives, with_their_others

Amount = int | float


class Roles(NamedTuple):
    """For each example, whether it has that role."""

    unlabeled: np.ndarray
    labeled: np.ndarray
    audit: np.ndarray


def require_label_apart(label: str, groups: Sequence[str]) -> None:
    if label in groups:
        raise ValueError(f"{label!r} is in `groups`, so it cannot be the label too.")


def draw_audit(
    lots: np.ndarray,
    has_label: np.ndarray,
    groups: pd.DataFrame,
    amount: Amount,
    people: People = None,
) -> np.ndarray:
    """The examples with the lowest lots, of those that have a label and any group.

    Args:
        lots: for each example a number from 0 to 1, which its copies share.
    """
    known = [Levels.of(groups[name]).codes >= 0 for name in groups]
    is_free = has_label & np.any(known, axis=0) if known else has_label.copy()
    if amount and not is_free.any():
        raise ValueError("No image has both a label and a group, to audit on.")
    is_free[is_free] = ~pd.Index(lots[is_free]).duplicated()
    people = joined(people, lots)
    firsts = np.zeros(len(lots), bool)  # A person goes by the lot of their first.
    firsts[representatives(people, np.where(is_free, 0, -1))] = True
    if _is_share("audit", amount, firsts):
        drawn = firsts & (lots < amount)  # So that new examples move no old one.
    else:
        drawn = _lowest(lots, firsts, int(amount))
    return is_free & with_their_others(drawn, people, len(lots))


def assign_roles(
    lots: np.ndarray,
    has_label: np.ndarray,
    audit: np.ndarray,
    labeled: Amount | None,
    people: People = None,
) -> Roles:
    may_train = ~with_their_others(audit, joined(people, lots), len(lots))
    is_labeled = has_label & may_train
    if labeled is not None:
        whole = has_label.sum() if _is_share("labeled", labeled, is_labeled) else 1
        is_labeled = _lowest(lots, is_labeled, round(labeled * whole))
    if not is_labeled.any():
        raise ValueError("No labeled image is left to train on.")
    rest = may_train & ~is_labeled
    # A few stray images must not be all that the encoder learns from.
    is_enough = rest.sum() >= is_labeled.sum()
    return Roles(rest if is_enough else may_train, is_labeled, audit)


def _lowest(lots: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    order, chosen = np.argsort(lots, kind="stable"), np.zeros(len(lots), bool)
    chosen[order[among[order]][:count]] = True
    return chosen


def _is_share(name: str, amount: Amount, among: np.ndarray) -> bool:
    """Or else it is a count. Refuses what is neither."""
    is_share = not isinstance(amount, Integral)
    is_number = isinstance(amount, Real) and not isinstance(amount, bool)
    if is_number and 0 <= amount <= (1 if is_share else among.sum()):
        return is_share
    rule = f"a share from 0 to 1, or a number of images of at most {among.sum():,}"
    raise checks.refuse(name, rule, amount)
