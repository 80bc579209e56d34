"""After training: calibration, and a blend that steadies a network with few labels."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from keras import ops
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from keras_sfrl.model.fair_model import FairContrastiveModel
from keras_sfrl.tables.decisions import calibrating_scale, is_clearly_lower, row_losses
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.rows import Rows
from keras_sfrl.tables.table_model import LARGEST_BATCH, TableModel

# Rows × features × classes. Past it, the fit is slow and the network needs no help.
LARGEST_FIT = 4_000_000
_FOLDS = 5


class Blend(NamedTuple):
    """
    Attributes:
        weights: the regression's kernel and bias, fitted to all labeled rows.
        held_logits: the blend's, from a regression that has not seen those rows.
    """

    weights: list[np.ndarray]
    held_logits: np.ndarray


def network_logits(network: FairContrastiveModel, inputs: np.ndarray) -> np.ndarray:
    kernel, bias = network.head.get_weights()
    return network.embed(inputs, LARGEST_BATCH).astype(float) @ kernel + bias


def finished(
    network: FairContrastiveModel, rows: Rows, share: float, facts: dict[str, Any]
) -> tuple[TableModel, np.ndarray]:
    """The model, and the logits that the held-back rows get as unseen ones."""
    inputs, classes = rows.held
    logits = network_logits(network, inputs)
    scale = calibrating_scale(logits, classes)
    blend = _fit_blend(network.encoder.layers[0], rows, scale * logits, share)
    model = TableModel(network, facts, has_linear=blend is not None)
    if blend is None or model.linear is None:
        model.scale.assign(scale)
        return model, scale * logits
    model.scale.assign((1 - share) * scale)
    model.linear.set_weights(blend.weights)
    return model, blend.held_logits


def _fit_blend(
    encoding: TableEncoding, rows: Rows, held_logits: np.ndarray, share: float
) -> Blend | None:
    """With a logistic regression. None if `held_logits` alone are clearly better."""
    (inputs, y), (held_inputs, held_y) = rows.labeled, rows.held
    counts = np.bincount(y)
    if (
        not share
        or counts.min() < 2
        or len(y) * encoding.width * len(counts) > LARGEST_FIT
    ):
        return None
    features = ops.convert_to_numpy(encoding(np.vstack([inputs, held_inputs])))
    x, held_x = np.split(features, [len(y)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        search = GridSearchCV(
            LogisticRegression(),
            {"C": np.logspace(-2, 1, 7)},
            scoring="neg_log_loss",
            cv=min(_FOLDS, counts.min()),
        )
        regression = search.fit(x, y).best_estimator_
        kernel, bias = _weights(regression)
        blended = (1 - share) * held_logits + share * (held_x @ kernel + bias)
        if is_clearly_lower(*(row_losses(z, held_y) for z in (held_logits, blended))):
            return None
        regression.fit(features, np.append(y, held_y))
    return Blend([share * part for part in _weights(regression)], blended)


def _weights(regression: LogisticRegression) -> tuple[np.ndarray, np.ndarray]:
    """With a logit for each class. Of two classes, scikit-learn keeps one."""
    signs = [-0.5, 0.5] if len(regression.classes_) == 2 else 1
    return regression.coef_.T * signs, regression.intercept_ * signs
