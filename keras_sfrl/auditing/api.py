"""`audit`: checks any classifier's predictions, and counts them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_sfrl.auditing.counts import Counts
from keras_sfrl.auditing.groups import intersect, named_inputs, sensitive_columns
from keras_sfrl.auditing.result import Audit
from keras_sfrl.auditing.scores import Scored
from keras_sfrl.frames.cells import Levels, names_a_flag_of
from keras_sfrl.frames.classes import (
    Classes,
    class_codes,
    is_listed,
    positive_index,
    read_classes,
)
from keras_sfrl.frames.columns import as_names, as_series, require_paired
from keras_sfrl.frames.entities import entity_codes
from keras_sfrl.frames.row_facts import read_flags, read_weights


def audit(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    scores: Any = None,
    positive: Any = None,
    classes: Classes = None,
    unlabeled: Any = (),
    model_inputs: Sequence[str] = (),
    entity: Any = None,
    picked: Any = None,
    sample_weight: Any = None,
) -> Audit:
    """Measures how well a classifier serves each group, with 95% intervals.

    Rows pair up by position. Use rows that the classifier was not trained on.

    Args:
        y_true: the labels, of any type. A row with none counts only towards selection
            rates. None if no row has one.
        y_pred: the predicted classes.
        sensitive_features: one column or several, whose intersections are the groups.
            A missing value is a group of its own.
        scores: the positive class's score for each row, or a column of scores for each
            class. They add AUC and, if they are probabilities, calibration.
        positive: the class whose rates are shown. By default the last of two classes
            in sorted order, whatever their case; of more, every class's are shown.
        classes: all classes, in the order of the columns of `scores`. By default,
            those that occur, sorted. "all" says so too, and that a label such as -1 is
            one of them.
        unlabeled: the labels, such as -1, that mean that a row has none.
        model_inputs: the names of the columns that the classifier read, so that the
            audit can say if a sensitive one is among them.
        entity: the id of the person whom each row is about, if people have several
            rows. The intervals then allow for that, and small groups are those of few
            people. A row with no id is a person of its own.
        picked: whether each row was labeled for being hard, and not at random. Those
            count as unlabeled.
        sample_weight: survey weights. Rates and their intervals allow for them. Unless
            all are equal, `scores` then add nothing.

    >>> result = audit([0, 1, 1, 0], [0, 1, 0, 0], sensitive_features=list("aabb"))
    >>> result.by_group.accuracy.tolist()
    [1.0, 0.5]
    """
    given = {"y_true": y_true, "y_pred": y_pred, "scores": scores, "entity": entity}
    given |= {"picked": picked, "sample_weight": sample_weight}
    y_pred = as_series(y_pred, "y_pred")
    labels = as_series([] if y_true is None else y_true, "y_true")
    sensitive = sensitive_columns(sensitive_features)
    person = None if entity is None else entity_codes(entity)
    require_paired(**given, **named_inputs(sensitive_features))
    if len(y_pred) == 0:
        raise ValueError("An audit needs at least one row.")

    true, predicted, classes = read_outcomes(
        labels, y_pred, classes, unlabeled, positive
    )
    if picked is not None:
        true = np.where(read_flags(as_series(picked, "picked"), "picked"), -1, true)
    weights = None
    if sample_weight is not None:
        cells = as_series(sample_weight, "sample_weight")
        weights = read_weights(cells, np.ones(len(cells), bool))
        weights = weights if np.ptp(weights) else None
    group, groups = intersect(sensitive)
    place = positive_index(classes, positive) if len(classes) > 1 else 0
    counts = Counts.tally(
        group, true, predicted, groups, classes, place, person, weights
    )
    scored = None
    if scores is not None and weights is None:
        scores, scored_classes = _read_scores(scores, counts)
        if (known := true >= 0).any():
            rows = group[known], true[known], scores[known]
            whose = None if person is None else person[known]
            scored = Scored(*rows, scored_classes, whose)
    exposed = [
        name
        for name, cells in sensitive.items()
        if any(
            read.lower() == name.lower() or names_a_flag_of(read, cells.rename(name))
            for read in as_names(model_inputs)
        )
    ]
    result = Audit(counts, scored, exposed)
    result.subject.label = None if labels.name is None else str(labels.name)
    return result


def read_outcomes(
    labels: pd.Series,
    y_pred: pd.Series,
    classes: Classes = None,
    unlabeled: Any = (),
    positive: Any = None,
) -> tuple[np.ndarray, np.ndarray, list]:
    """Each row's true class or -1, its predicted class, and the classes' names."""
    predictions = read_classes(
        y_pred, "`y_pred`", "all", known=classes if is_listed(classes) else ()
    )
    truths = read_classes(labels, "The labels", classes, unlabeled, predictions.names())
    _require_classes(y_pred, predictions, truths)
    if not is_listed(classes):
        classes = _classes(truths, predictions, positive)
    names = list(pd.Series(list(classes), dtype=object))
    true = np.full(len(y_pred), -1)
    if len(labels):
        true = class_codes(truths, names, "The labels")
    return true, class_codes(predictions, names, "The predictions"), names


def _require_classes(y_pred: pd.Series, predictions: Levels, truths: Levels) -> None:
    if (predictions.codes < 0).any():
        raise ValueError(f"`y_pred` is missing in row {predictions.codes.argmin()}.")
    is_new = ~predictions.keys.isin(truths.keys)
    are_floats = pd.api.types.infer_dtype(y_pred) in ("floating", "mixed-integer-float")
    if are_floats and (predictions.numbers[is_new] % 1).any():
        raise ValueError(
            "`y_pred` must hold classes: pass probabilities as `scores`. "
            f"Received: {predictions.names()[:3]}"
        )
    if is_new.all() and len(truths.keys) and len(truths.keys) + len(is_new) > 2:
        raise ValueError(
            "`y_true` and `y_pred` have no class in common. "
            f"Received: {truths.names()[:5]} and {predictions.names()[:5]}"
        )


def _classes(truths: Levels, predictions: Levels, positive: Any) -> list:
    """Those that occur. If only one does, it may be the negative one."""
    names = [*truths.names(), *predictions.names()]
    keys = truths.keys.union(predictions.keys)
    if len(truths.keys) == len(predictions.keys) == 2 < len(keys):
        raise ValueError(
            "`y_true` and `y_pred` name their two classes differently. If there are "
            f"three, give `classes`. Received: {names[:2]} and {names[2:]}"
        )
    if len(keys) == 1 and positive is not None:
        names.append(positive)
    elif keys.isin(("0", "1")).all():
        names += [False, True] if isinstance(names[0], bool) else [0, 1]
    every = pd.Series(names, dtype=object)
    return read_classes(every, "The labels", "all", known=names).names()


def _read_scores(scores: Any, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The columns to judge, and the class of each."""
    scores, classes = np.asarray(scores, float), len(counts.classes)
    if not np.isfinite(scores).all():
        row = np.argwhere(~np.isfinite(scores))[0, 0]
        raise ValueError(
            f"`scores` must be finite. Received: {scores[row]} in row {row}"
        )
    if scores.shape[1:] in ((), (1,)) and counts.positive is not None:
        return scores.reshape(-1, 1), np.array([counts.positive])
    if scores.shape[1:] != (classes,):
        raise ValueError(
            f"`scores` must have a column for each of the classes {counts.classes}, or "
            f"one for the `positive` class. Received: shape {scores.shape}"
        )
    judged = np.arange(classes) if counts.positive is None else [counts.positive]
    return scores[:, judged], np.asarray(judged)
