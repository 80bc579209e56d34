"""What a search minimizes. It needs no groups, and no setting changes its meaning."""

import numpy as np

from keras_sfrl.tables.decisions import calibrating_scale, row_losses


def objective(
    logits: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The calibrated log loss of held-back rows.

    Calibrated, because a smaller k pulls probabilities towards even odds.
    A model that gives them all one class has the loss of even odds added, which puts
    it behind every model that does not.
    """
    is_collapsed = len(np.unique(logits.argmax(axis=1))) == 1
    losses = row_losses(calibrating_scale(logits, classes) * logits, classes)
    loss = np.average(losses, weights=weights)
    return float(loss + is_collapsed * np.log(logits.shape[1]))
