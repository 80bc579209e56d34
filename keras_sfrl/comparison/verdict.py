"""A comparison in plain sentences. A win needs an interval that excludes zero."""

from typing import TYPE_CHECKING

import numpy as np

from keras_sfrl.auditing.findings import SMALL_GROUP
from keras_sfrl.auditing.intervals import Estimate
from keras_sfrl.auditing.wording import interval, percent
from keras_sfrl.comparison import names

if TYPE_CHECKING:
    from keras_sfrl.comparison.result import Comparison


def warnings(comparison: "Comparison") -> list[str]:
    runs = comparison.runs
    splits = len(runs.index.unique("seed"))
    flaws = {
        "predicted one class for every row": runs.one_class,
        "found almost none of a class, or did no better than chance,": runs.useless
        & ~runs.one_class,
    }
    found = [
        f"“{model}” {flaw} in {count} of {splits} splits. Its small gaps there are "
        "not fairness."
        for flaw, where in flaws.items()
        for model, count in where.groupby("model", sort=False).sum().items()
        if count
    ]
    if runs.omits_small_groups.any():
        found.append(
            f"Groups with under {SMALL_GROUP} of a split's test rows are too small to "
            "judge, and are left out of its worst cases and gaps."
        )
    if (smallest := runs.smallest_group[~runs.omits_small_groups].min()) < SMALL_GROUP:
        found.append(
            f"A group has as few as {smallest} of a split's test rows, so worst cases "
            "and gaps are rough, and tend to look worse than they are."
        )
    return found


def verdict(comparison: "Comparison") -> list[str]:
    parts = _worst_group, _odds_gap, _balance, _weighting
    return [part(comparison) for part in parts]


def _by_sign(difference: Estimate, above: str, below: str, unsure: str) -> str:
    return above if difference.low > 0 else below if difference.high < 0 else unsure


def _points(difference: Estimate) -> str:
    return f"{percent(difference.value, '+')} points ({interval(difference, '+')})"


def _figures(comparison: "Comparison", model: str, metric: str) -> list[str]:
    return [percent(comparison.mean(m, metric).value) for m in (names.OURS, model)]


def _worst_group(comparison: "Comparison") -> str:
    peer, metric = comparison.best_peer, "worst_group_accuracy"
    difference = comparison.difference(peer, metric)
    answer = _by_sign(
        difference,
        "It helped.",
        f"It did not help: “{peer}” did better.",
        "The data cannot tell whether it helped.",
    )
    ours, theirs = _figures(comparison, peer, metric)
    return (
        f"{answer} For the worst-served group, {names.OURS} is right {ours}% of the "
        f"time and the best peer, “{peer}”, {theirs}%: {_points(difference)}."
    )


def _odds_gap(comparison: "Comparison") -> str:
    if names.MATCHED not in comparison.models:
        return (
            "Gaps get no verdict: with no positive class, no peer's threshold can be "
            "matched to ours. Name one to get it."
        )
    metric = "equalized_odds_sum"
    difference = comparison.difference(names.MATCHED, metric)
    if comparison.runs.useless.xs(names.OURS, level="model").any():
        return "Gaps get no verdict, because a model that tells nobody apart has none."
    if not difference.is_defined:
        return "Gaps get no verdict: there is one group, or some group lacks a class."
    answer = _by_sign(
        difference,
        "Its odds gap is wider than the matched peer's.",
        "Its odds gap is narrower than the matched peer's.",
        "The data cannot tell its odds gap from the matched peer's.",
    )
    gaps, accuracy, recall = (
        " against ".join(_figures(comparison, names.MATCHED, name))
        for name in (metric, "accuracy", "true_positive_rate")
    )
    return (
        f"{answer} It is {gaps}: {_points(difference)}, with accuracy {accuracy} and "
        f"recall {recall}. The matched peer is “{comparison.best_peer}”, with its "
        "threshold moved to select as many rows."
    )


def _balance(comparison: "Comparison") -> str:
    gap, accuracy, worst = (
        comparison.difference(names.OURS, metric, names.BALANCED)
        for metric in ("equalized_odds_sum", "accuracy", "worst_group_accuracy")
    )
    if not np.any([accuracy, worst]) and not np.nan_to_num(gap).any():
        return "Balancing changes nothing here."
    if not gap.is_defined:
        return "Balancing gets no verdict, because some group's test rows lack a class."
    answer = _by_sign(
        gap,
        "Balancing widens the odds gap",
        "Balancing narrows the odds gap",
        "The data cannot tell what balancing does to the odds gap",
    )
    return (
        f"{answer}: {_points(gap)}. Accuracy moves by {_points(accuracy)}, and the "
        f"worst-served group's by {_points(worst)}."
    )


def _weighting(comparison: "Comparison") -> str:
    difference = comparison.difference(names.SIMCLR, "worst_group_accuracy")
    answer = _by_sign(
        difference,
        "The alignment weights help",
        "The alignment weights hurt",
        "The data cannot tell what the alignment weights add",
    )
    points = _points(difference)
    return f"{answer}: against uniform weights, the worst-served group gets {points}."
