"""Writes files and folders whole or not at all, and over nothing unasked."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

_DRAFT_NAME = re.compile(r"\.draft-[a-z0-9_]{8}")


def require_writable(
    path: str | os.PathLike, overwrite: bool, suffixes: tuple[str, ...] = ()
) -> None:
    """Call it before long work too, so that none is done in vain."""
    path = Path(path)
    if suffixes and path.suffix not in suffixes:
        raise ValueError(f"The name {path} must end in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name a file.")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists. To replace it, give --overwrite (`overwrite=True`)."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {folder} is no writable folder.")


@contextlib.contextmanager
def new_file(
    path: str | os.PathLike, overwrite: bool, suffixes: tuple[str, ...] = ()
) -> Iterator[Path]:
    """Yields a draft to write, which takes `path`'s place once it is complete."""
    require_writable(path, overwrite, suffixes)
    target = Path(path).resolve()  # So that a link stays a link.
    with draft_folder(target.parent, path) as folder:
        draft = folder / f"draft{''.join(Path(path).suffixes[-2:])}"
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        require_writable(path, overwrite)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def write_text(text: str, path: str | os.PathLike, overwrite: bool) -> None:
    with new_file(path, overwrite) as draft:
        draft.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def draft_folder(parent: Path, purpose: str | os.PathLike) -> Iterator[Path]:
    """A hidden folder to write in. A failure there is reported as one of `purpose`."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_drafts(parent)
        with _claimed(parent / f".draft-{secrets.token_hex(4)}") as folder:
            folder.mkdir()
            yield folder
    except (OSError, RuntimeError) as error:
        # HDF5 and Arrow give the system's number only in their message.
        quoted = re.search(r"errno =? ?(\d+)", str(error))
        number = int(quoted[1]) if quoted else getattr(error, "errno", None)
        if not number:
            raise
        raise OSError(number, os.strerror(number), str(purpose)) from error


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[Path]:
    """Removes the folder afterwards. The lock shows that its writer is still alive."""
    lock = folder.with_name(f"{folder.name}.lock")
    claim = filelock.FileLock(lock).acquire(timeout=0)
    try:
        with claim:
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        lock.unlink(missing_ok=True)


def _remove_abandoned_drafts(parent: Path) -> None:
    for folder in parent.glob(".draft-*"):
        # It may be in use, or somebody else's.
        with contextlib.suppress(OSError):
            is_ours = _DRAFT_NAME.fullmatch(folder.name) and all(
                entry.name.startswith("draft") for entry in folder.iterdir()
            )
            if is_ours:
                with _claimed(folder):
                    pass
