"""Puts an export in place whole or not at all, and over nothing unasked."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras

from keras_sfrl.export.saved_model import WriteError, write_checked
from keras_sfrl.export.servable import Servable
from keras_sfrl.export.transfer import write_on_tensorflow
from keras_sfrl.files import draft_folder

_OWN_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def export(servable: Servable, path: str | os.PathLike, overwrite: bool) -> None:
    path = Path(path).resolve()
    _require_free(path, overwrite)
    with drafted(servable, path.parent, path) as draft:
        _require_free(path, overwrite)
        if path.exists():
            path.rename(draft.with_name("draft-replaced"))
        draft.rename(path)


@contextlib.contextmanager
def drafted(servable: Servable, parent: Path, purpose: Path) -> Iterator[Path]:
    """Yields a checked SavedModel, under a name that TensorFlow Serving passes over."""
    with draft_folder(parent, purpose) as folder:
        draft = folder.absolute() / "draft"
        try:
            _write(servable, draft)
        except WriteError as error:
            raise OSError(f"Cannot write {purpose}: {error}") from error
        yield draft


def _write(servable: Servable, draft: Path) -> None:
    # Where it sees a GPU, Keras traces operations that no CPU can run.
    is_here = keras.backend.backend() == "tensorflow" and servable.device == "CPU"
    write = write_checked if is_here else write_on_tensorflow
    if not set("[]*?") & set(str(draft)):
        write(servable, draft)
        return
    with tempfile.TemporaryDirectory() as elsewhere:  # TensorFlow would see a pattern.
        write(servable, Path(elsewhere, "draft"))
        # On Windows, a move would keep the temporary folder's owner-only access list.
        shutil.copytree(Path(elsewhere, "draft"), draft)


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
