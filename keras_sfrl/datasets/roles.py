"""Which examples are unlabeled, which labeled, and which kept for the audit."""

import hashlib
from collections.abc import Sequence
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_sfrl import checks
from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.entities import entity_codes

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
    persons_lots: np.ndarray | None = None,
) -> np.ndarray:
    """The examples with the lowest lots, of those that have a label and any group.

    Args:
        lots: for each example a number from 0 to 1, which its copies share.
        persons_lots: others, which a person's examples share.
    """
    known = [Levels.of(groups[name]).codes >= 0 for name in groups]
    is_free = has_label & np.any(known, axis=0) if known else has_label.copy()
    if amount and not is_free.any():
        raise ValueError("No image has both a label and a group, to audit on.")
    is_free[is_free] = ~pd.Index(lots[is_free]).duplicated()
    own = lots if persons_lots is None else persons_lots
    firsts = is_free.copy()
    firsts[is_free] = ~pd.Index(own[is_free]).duplicated()
    if _is_share("audit", amount, firsts):
        return is_free & (own < amount)  # So that new examples move no old one.
    return is_free & np.isin(own, own[_lowest(own, firsts, int(amount))])


def lots_of_people(ids: pd.Series, lots: np.ndarray, seed: int) -> np.ndarray:
    """Each follows from the id alone. An example with none keeps its own."""
    people = entity_codes(ids)
    firsts = ids.iloc[np.unique(people, return_index=True)[1]]
    spelled = (f"{seed} {str(each).strip().removesuffix('.0')}" for each in firsts)
    digests = [hashlib.sha256(each.encode()).digest()[:6] for each in spelled]
    drawn = np.array([*map(int.from_bytes, digests)]) / 2**48
    return np.where(Levels.of(ids).codes >= 0, drawn[people], lots)


def assign_roles(
    lots: np.ndarray,
    has_label: np.ndarray,
    audit: np.ndarray,
    labeled: Amount | None,
    persons_lots: np.ndarray | None = None,
) -> Roles:
    may_train = ~np.isin(lots, lots[audit])
    if persons_lots is not None:
        may_train &= ~np.isin(persons_lots, persons_lots[audit])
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
