"""A linear model's share of the logits, which steadies a network with few labels."""

from typing import NamedTuple

import numpy as np

from keras_sfrl.classifier.decisions import is_clearly_lower, row_losses
from keras_sfrl.classifier.examples import Reader
from keras_sfrl.classifier.regression import fitted_weights, tuned_regression
from keras_sfrl.classifier.rows import Rows

# Rows × features, and × classes too. Past either, the fit is slow and adds little.
_MOST_NUMBERS, _MOST_PRODUCTS = 8_000_000, 200_000_000


class Blend(NamedTuple):
    """
    Attributes:
        weights: the regression's kernel and bias, fitted to all labeled rows.
        held_logits: the blend's, from a regression that has not seen those rows.
    """

    weights: list[np.ndarray]
    held_logits: np.ndarray


def fit_blend(
    reader: Reader, rows: Rows, held_logits: np.ndarray, share: float
) -> Blend | None:
    """With a logistic regression. None if `held_logits` alone are clearly better."""
    (inputs, y, weights), (held_inputs, held_y, held_weights) = rows.labeled, rows.held
    counts = np.bincount(y, minlength=held_logits.shape[1])
    if not share or reader.encoding is None or counts.min() < 2:
        return None
    numbers = len(y) * reader.encoding.width
    if numbers > _MOST_NUMBERS or numbers * len(counts) > _MOST_PRODUCTS:
        return None
    x, held_x = reader.features(inputs), reader.features(held_inputs)
    regression = tuned_regression(x, y, rows.sampling.take(rows.is_trained))
    kernel, bias = fitted_weights(regression, x, y, weights)
    blended = (1 - share) * held_logits + share * (held_x @ kernel + bias)
    losses = (held_weights * row_losses(z, held_y) for z in (held_logits, blended))
    if is_clearly_lower(*losses):
        return None
    pairs = (x, held_x), (y, held_y), (weights, held_weights)
    final = fitted_weights(regression, *map(np.concatenate, pairs))
    return Blend([share * part for part in final], blended)
