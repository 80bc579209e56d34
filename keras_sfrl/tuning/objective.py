"""What a search minimizes. It needs no groups, and no setting changes its meaning."""

import numpy as np

from keras_sfrl.classifier.decisions import calibrating_scale, row_losses


def objective(
    logits: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The log loss of held-back rows, once calibrated.

    A smaller k pulls probabilities towards even odds, which calibration undoes. A
    collapsed model, which ignores its input, cannot get below the classes' entropy.
    """
    return float(np.average(calibrated_losses(logits, classes), weights=weights))


def calibrated_losses(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return row_losses(calibrating_scale(logits, classes) * logits, classes)
