"""`Checkpoint`: resumes a run, and only that run."""

import json
import os
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import layers_of, start_at
from keras_sfrl.files import new_file, require_writable


class Checkpoint(keras.callbacks.Callback):
    """Keeps a run's state in one file, and resumes from it if it is there.

    The file is written after pre-training, after each epoch and at the end, by the
    first process alone, and is replaced only by a complete one. It stays when the run
    ends: delete it to start afresh. A file from other data or settings is an error. A
    run that a callback stopped trains no further. Put this after the callbacks that
    change the model.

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
        self._streams = getattr(self.model, "streams", None)
        self._first_settings = self._settings()
        self._data = self._streams.identity.describe() if self._streams else {}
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

    def _settings(self) -> dict[str, Any]:
        """What decides how a run goes on, and is not in its weights' shapes."""
        pair = self.model.optimizer
        optimizers = getattr(pair, "optimizers", [pair])
        found = dict(getattr(self.model, "settings", {}))
        found["optimizers"] = [type(optimizer).__name__ for optimizer in optimizers]
        found |= self._streams.options if self._streams else {}
        for number, optimizer in enumerate(optimizers, 1):
            found |= _plain_settings(optimizer.get_config(), f"optimizer {number}")
        layers = [x for x in layers_of(self.model) if not isinstance(x, keras.Model)]
        for number, layer in enumerate(layers, 1):
            found[f"layer {number}"] = type(layer).__name__
            found |= _plain_settings(
                _config_of(layer), f"{type(layer).__name__} {number}"
            )
        return json.loads(json.dumps(found, default=str))

    def _resume(self) -> None:
        with h5py.File(self._path) as file:
            if "run" not in file.attrs:
                raise ValueError(f"{self._path} holds weights, but is no checkpoint.")
            run = json.loads(file.attrs["run"])
        refusal = f"{self._path} is another run's: delete it, or name another file."
        for name, value in self._first_settings.items():
            # A model that is fitted again may have had its learning rate changed.
            saved = run["model"].get(name, value)
            if value not in (saved, run.get("changes", {}).get(name, saved)):
                raise ValueError(f"{refusal} It has {name}={saved!r}, not {value!r}.")
        saved_data = run.get("data", {})
        if self._streams and (
            part := self._streams.identity.differing(saved_data, self._data)
        ):
            raise ValueError(f"{refusal} It was trained on other `{part}` data.")
        try:
            self.model.load_weights(self._path)
        except ValueError as error:
            raise ValueError(f"{refusal} Its weights do not fit.") from error
        self._first_settings |= run["model"]
        start_at(self.model, self.params["epochs"] if run["stopped"] else run["epochs"])
        if self.params["verbose"]:
            state = "was stopped for good" if run["stopped"] else "resumes"
            print(f"The run in {self._path} {state} after {run['epochs']} epochs")

    def _save(self, epochs: int, stopped: bool = False) -> None:
        self._epochs_saved = epochs
        if backend.process()[0] > 0:
            return
        first, now = self._first_settings, self._settings()
        run = {
            "epochs": epochs,
            "stopped": bool(stopped),
            "model": first,
            "changes": {
                name: now[name] for name in now if now[name] != first.get(name)
            },
            "data": self._data,
        }
        with new_file(self._path, overwrite=True) as draft:
            self.model.save_weights(draft)
            with h5py.File(draft, "r+") as file:
                file.attrs["run"] = json.dumps(run)


def _config_of(layer: keras.Layer) -> dict[str, Any]:
    try:
        return layer.get_config()
    except (NotImplementedError, TypeError, ValueError):  # It need not be savable.
        return {}


def _plain_settings(config: dict[str, Any], owner: str) -> dict[str, Any]:
    """Without names, seeds and code, which differ between runs of one program."""
    found: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            if key in ("learning_rate", "inner_optimizer") or "regularizer" in key:
                found |= _plain_settings(value.get("config", {}), f"{owner}'s {key}")
        elif key not in ("name", "seed") and all(
            isinstance(part, str | int | float | None)
            for part in keras.tree.flatten(value)
        ):
            found[f"{owner}'s {key}"] = value
    return found
