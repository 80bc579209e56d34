"""Keras callbacks."""

import json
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

    The file is written after pre-training, after each epoch and at the end, by the
    first process alone, and is replaced only by a complete one. It stays when the run
    ends: delete it to start afresh. A run that a callback stopped trains no further.
    Put this after the callbacks that change the model.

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
        self._is_resumed, self._epochs_saved = self._path.exists(), -1
        if np.ptp(backend.exchange(np.array(self._is_resumed, "int32"))):
            raise ValueError(f"Not all processes see {self._path}: share its folder.")
        if self._is_resumed:
            self._resume()

    def on_epoch_begin(self, epoch: int, logs: dict | None = None) -> None:
        if not self._is_resumed and self._epochs_saved < 0:
            self._save(epoch)

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        self._save(epoch + 1)

    def on_train_end(self, logs: dict | None = None) -> None:
        """By now the best or the averaged weights have been put in place."""
        start_at(self.model, None)
        if self._epochs_saved >= 0:
            self._save(self._epochs_saved, self.model.stop_training)

    def _description(self) -> dict[str, Any]:
        """What decides how a run goes on, and is not in its weights' shapes."""
        optimizer = self.model.optimizer
        kinds = [
            type(o).__name__ for o in getattr(optimizer, "optimizers", [optimizer])
        ]
        return getattr(self.model, "settings", {}) | {"optimizers": kinds}

    def _resume(self) -> None:
        with h5py.File(self._path) as file:
            if "run" not in file.attrs:
                raise ValueError(f"{self._path} holds weights, but is no checkpoint.")
            run = json.loads(file.attrs["run"])
        refusal = f"{self._path} is another model's: delete it, or name another file."
        for name, value in self._description().items():
            if (saved := run["model"].get(name, value)) != value:
                raise ValueError(f"{refusal} It has {name}={saved!r}, not {value!r}.")
        try:
            self.model.load_weights(self._path)
        except ValueError as error:
            raise ValueError(f"{refusal} Its weights do not fit.") from error
        start_at(self.model, self.params["epochs"] if run["stopped"] else run["epochs"])
        if self.params["verbose"]:
            state = "was stopped for good" if run["stopped"] else "resumes"
            print(f"The run in {self._path} {state} after {run['epochs']} epochs")

    def _save(self, epochs: int, stopped: bool = False) -> None:
        self._epochs_saved = epochs
        if backend.process()[0] > 0:
            return
        run = {"epochs": epochs, "stopped": bool(stopped), "model": self._description()}
        # Always the same draft, so that killed runs leave no pile of them.
        draft = self._path.with_name(f".draft-{self._path.name}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        self.model.save_weights(draft)
        with h5py.File(draft, "r+") as file:
            file.attrs["run"] = json.dumps(run)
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
