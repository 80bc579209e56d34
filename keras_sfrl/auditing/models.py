"""The audit of a model's outputs, which also knows that model and its training data."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_sfrl._types import Matrix
from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.result import Audit
from keras_sfrl.fingerprints import Seen, fingerprints


def audit_model(
    labels: Any,
    probabilities: np.ndarray,
    classes: Sequence | np.ndarray,
    *,
    predicted: np.ndarray | None = None,
    digest: str | None = None,
    seen: Seen | None = None,
    marks: Iterable[Matrix] = (),
    **options: Any,
) -> Audit:
    """
    Args:
        predicted: by default, each row's likeliest class.
        marks: batches of what `seen` knows examples by, read only if there is one.
        **options: those of `audit`.
    """
    if predicted is None:
        predicted = np.array(classes, object)[probabilities.argmax(axis=1)]
    result = audit(labels, predicted, scores=probabilities, classes=classes, **options)
    result.model = digest
    if seen:
        prints = np.concatenate([*map(fingerprints, marks)])
        result.trained_share = seen.share_among(prints)
    return result
