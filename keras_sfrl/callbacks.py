"""Keras callbacks."""

from typing import Any

import keras
import numpy as np

from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.models import audit_model
from keras_sfrl.auditing.result import Audit
from keras_sfrl.checkpoints import Checkpoint

__all__ = ["Checkpoint", "GroupAudit"]


class GroupAudit(keras.callbacks.Callback):
    """Logs the audit's summary metrics after each epoch, as `audit_<name>`.

    It works with any Keras classifier that gives probabilities, one for each class or
    a single one. Put it before the callbacks that write logs. Stopping or tuning on
    these logs would let the groups into training, and spoil the audit rows.

    Args:
        x: the audit rows, as `predict` takes them. A dataset must keep its order.
        y: their classes, as indexes or one-hot.
        sensitive_features: their groups, as `audit` takes them.
        batch_size: for `predict`, if `x` is arrays.
        unlabeled: the values of `y`, such as -1, that mean no label.

    Attributes:
        result: the latest audit, in full.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        sensitive_features: Any,
        batch_size: int | None = None,
        unlabeled: Any = (),
    ) -> None:
        super().__init__()
        self._x, self._batch_size = x, batch_size
        self._y = np.argmax(y, axis=1) if np.shape(y)[1:] > (1,) else y
        self._options = {
            "sensitive_features": sensitive_features,
            "unlabeled": unlabeled,
        }
        self.result: Audit | None = None

    def on_train_begin(self, logs: dict | None = None) -> None:
        """Finds bad input now, rather than after an epoch."""
        audit(self._y, np.zeros(len(self._y), int), **self._options)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        outputs = self.model.predict(self._x, self._batch_size, verbose=0)
        outputs = outputs.reshape(len(outputs), -1)
        if outputs.shape[1] == 1:
            if outputs.min() < 0 or outputs.max() > 1:
                raise ValueError("A model with one output must end in a sigmoid.")
            outputs = np.hstack([1 - outputs, outputs])
        classes = range(outputs.shape[1])
        self.result = audit_model(self._y, outputs, classes, **self._options)
        for name, metric in self.result.metrics.items():
            logs[f"audit_{name}"] = float(metric.value)
