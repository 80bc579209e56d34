"""What a search minimizes. It needs no groups, and no setting changes its meaning."""

import numpy as np
from scipy import special

from keras_sfrl.tables.decisions import calibrating_scale


def row_losses(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Cross-entropies once calibrated, since a smaller k pulls logits towards 0."""
    scaled = calibrating_scale(logits, classes) * logits.astype(float)
    return -special.log_softmax(scaled, axis=1)[np.arange(len(classes)), classes]


def objective(
    logits: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The calibrated log loss of held-back rows.

    A model that gives them all one class has the loss of even odds added, which puts
    it behind every model that does not.
    """
    is_collapsed = len(np.unique(logits.argmax(axis=1))) == 1
    loss = np.average(row_losses(logits, classes), weights=weights)
    return float(loss + is_collapsed * np.log(logits.shape[1]))
