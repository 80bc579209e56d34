"""Which examples are unlabeled, which labeled, and which kept for the audit."""

from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from keras_sfrl.model import arguments

Amount = int | float


class Roles(NamedTuple):
    """For each example, whether it has that role."""

    unlabeled: np.ndarray
    labeled: np.ndarray
    audit: np.ndarray


def assign_roles(
    has_label: np.ndarray,
    has_group: np.ndarray,
    labeled: Amount | None,
    audit: Amount | np.ndarray,
    seed: int,
) -> Roles:
    """`audit` is how many examples to draw or, as a mask, the examples themselves.

    They are drawn first, so that they stay the same whatever `labeled` is.
    """
    arguments.whole_number("seed", seed, least=0)
    order = np.random.default_rng(seed).permutation(len(has_label))

    def draw(name: str, amount: Amount, among: np.ndarray, whole: int) -> np.ndarray:
        chosen = np.zeros(len(among), bool)
        chosen[order[among[order]][: _count(name, amount, among.sum(), whole)]] = True
        return chosen

    if not isinstance(audit, np.ndarray):
        can_audit = has_label & has_group
        if audit and not can_audit.any():
            raise ValueError("No image has both a label and a group, to audit on.")
        audit = draw("audit", audit, can_audit, can_audit.sum())
    is_labeled = has_label & ~audit
    if labeled is not None:
        is_labeled = draw("labeled", labeled, is_labeled, has_label.sum())
    if not is_labeled.any():
        raise ValueError("No labeled image is left to train on.")
    rest = ~audit & ~is_labeled
    return Roles(rest if rest.sum() > 1 else ~audit, is_labeled, audit)


def _count(name: str, amount: Amount, available: int, whole: int) -> int:
    if isinstance(amount, Real) and not isinstance(amount, bool):
        count = amount if isinstance(amount, Integral) else round(amount * whole)
        if 0 <= count <= available:
            return int(count)
    rule = f"a number or a share of images, and at most {available:,} are free for it"
    raise arguments.refuse(name, rule, amount)
