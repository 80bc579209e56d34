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
    if (path / "saved_model.pb").exists():
        if not overwrite:
            raise FileExistsError(
                f"{path} holds an export. To replace it, pass `overwrite=True`."
            )
    elif path.is_file() or (path.exists() and any(path.iterdir())):
        raise FileExistsError(f"{path} exists: name a new or empty folder.")
