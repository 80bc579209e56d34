"""Keras callbacks."""

import os
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from keras_sfrl.auditing.api import audit
from keras_sfrl.auditing.result import Audit
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import start_at
from keras_sfrl.frames.writing import require_writable

__all__ = ["Checkpoint", "GroupAudit"]


class Checkpoint(keras.callbacks.Callback):
    """Keeps a run's state in one file, and resumes from it if it is there.

    The file is written after pre-training and after each epoch, by the first process
    alone, and is replaced only by a complete one. It stays when the run ends: delete
    it to start afresh. Put this after the callbacks that change the model.

    Args:
        path: a name that ends in ".weights.h5", which every process can read.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        super().__init__()
        self._path = Path(path)
        if not self._path.name.endswith(".weights.h5"):
            raise ValueError(f'`path` must end in ".weights.h5". Received: {path}')

    def on_train_begin(self, logs: dict | None = None) -> None:
        require_writable(self._path, overwrite=True)
        self._is_saved = self._path.exists()
        if np.ptp(backend.exchange(np.array(self._is_saved, "int32"))):
            raise ValueError(f"Not all processes see {self._path}: share its folder.")
        if not self._is_saved:
            return
        with h5py.File(self._path) as file:
            epoch = file.attrs.get("epochs_done")
        if epoch is None:
            raise ValueError(f"{self._path} holds weights, but is no checkpoint.")
        self.model.load_weights(self._path)
        start_at(self.model, int(epoch))
        if self.params["verbose"]:
            print(f"Resuming from {self._path}, after {epoch} epochs")

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        if not self._is_saved:
            self._save(epoch)

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self._save(epoch + 1)

    def on_train_end(self, logs: dict | None = None) -> None:
        start_at(self.model, None)

    def _save(self, epochs_done: int) -> None:
        self._is_saved = True
        if backend.process()[0] > 0:
            return
        # Always the same draft, so that killed runs leave no pile of them.
        draft = self._path.with_name(f".draft-{self._path.name}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        self.model.save_weights(draft)
        with h5py.File(draft, "r+") as file:
            file.attrs["epochs_done"] = epochs_done
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(self._path)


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

    Attributes:
        result: the latest audit, in full.
    """

    def __init__(
        self, x: Any, y: Any, *, sensitive_features: Any, batch_size: int | None = None
    ) -> None:
        super().__init__()
        self._x, self._batch_size = x, batch_size
        self._y = np.argmax(y, axis=1) if np.shape(y)[1:] > (1,) else y
        self._groups = sensitive_features
        self.result: Audit | None = None

    def on_train_begin(self, logs: dict | None = None) -> None:
        """Finds bad input now, rather than after an epoch."""
        audit(self._y, np.zeros(len(self._y), int), sensitive_features=self._groups)

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        outputs = self.model.predict(self._x, self._batch_size, verbose=0)
        outputs = outputs.reshape(len(outputs), -1)
        if outputs.shape[1] == 1:
            if outputs.min() < 0 or outputs.max() > 1:
                raise ValueError("A model with one output must end in a sigmoid.")
            outputs = np.hstack([1 - outputs, outputs])
        self.result = audit(
            self._y,
            outputs.argmax(axis=1),
            sensitive_features=self._groups,
            classes=range(outputs.shape[1]),
        )
        for name, metric in self.result.metrics.items():
            logs[f"audit_{name}"] = float(metric.value)
