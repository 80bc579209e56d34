"""From a network's logits to risks, and from risks to classes."""

from typing import Any

import numpy as np
from scipy import optimize, special

from keras_sfrl import checks
from keras_sfrl.frames.classes import positive_index

_LOG_SCALES = np.log([0.05, 100])


def calibrating_scale(
    logits: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The factor on the logits that fits these rows best (temperature scaling).

    It changes no row's likeliest class, so it cannot undo what training did for the
    hardest rows. Each class gets half an extra row, lest a few rows prove certainty.
    """
    rows, count = logits.shape
    targets = (rows * np.eye(count)[classes] + 0.5) / (rows + count / 2)
    targets *= 1 if weights is None else weights[:, None]

    def loss(log_scale: float) -> float:
        scaled = np.exp(log_scale) * logits.astype(float)
        return -np.sum(targets * special.log_softmax(scaled, axis=1))

    return float(np.exp(optimize.minimize_scalar(loss, bounds=_LOG_SCALES).x))


def row_losses(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    log_odds = special.log_softmax(logits.astype(float), axis=1)
    return -log_odds[np.arange(len(classes)), classes]


def is_clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    """By two standard errors, for two models' losses on the same rows."""
    gains = others - losses
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))


def decide(
    probabilities: np.ndarray, positive: int | None, threshold: float | None
) -> np.ndarray:
    """The positive class from the threshold up, and otherwise the likeliest other."""
    if threshold is None:
        return probabilities.argmax(axis=1)
    forced = probabilities.copy()
    forced[:, positive] = np.where(probabilities[:, positive] >= threshold, 2, -1)
    return forced.argmax(axis=1)


def checked_positive(classes: Any, positive: Any, **aims: Any) -> int | None:
    """The index of the positive class, once the `aims` are seen to suit it."""
    place = positive_index(classes, positive)
    given = {name: value for name, value in aims.items() if value is not None}
    if len(given) > 1:
        raise ValueError(f"Give only one of {' and '.join(f'`{n}`' for n in given)}.")
    for name, value in given.items():
        if checks.share(name, value) in (0, 1) and name != "threshold":
            raise checks.refuse(name, "above 0 and below 1", value)
        if place is None:
            raise ValueError(f"Among several classes, a {name} needs a positive one.")
    return place


def threshold_for_rate(scores: np.ndarray, rate: float | np.floating) -> float:
    """The one that selects the share of `scores` nearest to `rate`, ties and all."""
    distinct, counts = np.unique(np.append(scores, np.inf), return_counts=True)
    selected = counts[::-1].cumsum()[::-1] - 1
    return float(distinct[np.abs(selected - rate * len(scores)).argmin()])


def margins(logits: np.ndarray, positive: int) -> np.ndarray:
    """The log odds of that class."""
    others = special.logsumexp(np.delete(logits, positive, axis=1), axis=1)
    return logits[:, positive] - others
