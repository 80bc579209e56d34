"""Puts an export in place whole or not at all, and over nothing unasked."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras

from keras_sfrl.serving.saved_model import write_checked
from keras_sfrl.serving.servable import Servable
from keras_sfrl.serving.transfer import write_on_tensorflow

_OWN_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def export(servable: Servable, path: str | os.PathLike, overwrite: bool) -> None:
    path = Path(path).resolve()
    _require_free(path, overwrite)
    with drafted(servable, path.parent) as draft:
        _require_free(path, overwrite)
        if path.exists():
            path.rename(draft.with_name("replaced"))
        draft.rename(path)


@contextlib.contextmanager
def drafted(servable: Servable, parent: Path) -> Iterator[Path]:
    """Yields a checked SavedModel, under a name that TensorFlow Serving passes over."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=parent) as folder:
        draft = Path(folder, "draft").absolute()
        is_here = keras.backend.backend() == "tensorflow"
        (write_checked if is_here else write_on_tensorflow)(servable, draft)
        yield draft


def _require_free(path: Path, overwrite: bool) -> None:
    entries = {entry.name for entry in path.iterdir()} if path.is_dir() else set()
    is_export = "saved_model.pb" in entries and entries <= _OWN_ENTRIES
    if path.is_file() or (entries and not is_export):
        raise FileExistsError(
            f"{path} holds more than an export: name a new or empty folder."
        )
    if entries and not overwrite:
        raise FileExistsError(
            f"{path} holds an export. To replace it, pass `overwrite=True`."
        )
