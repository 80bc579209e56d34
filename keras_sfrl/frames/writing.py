"""Writes files whole or not at all, and over nothing unasked."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
TABLE_SUFFIXES = (*_SEPARATORS, ".parquet")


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
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        draft = Path(folder, f"draft{path.suffix}")
        yield draft
        require_writable(path, overwrite)
        draft.replace(path)


def to_plain(value: Any) -> Any:
    """In JSON's types. A value of any other type becomes its text."""
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if pd.api.types.is_list_like(value):
        return [to_plain(item) for item in value]
    if isinstance(value, np.number | np.bool_):
        return value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


def write_text(text: str, path: str | os.PathLike, overwrite: bool) -> None:
    with new_file(path, overwrite) as draft:
        draft.write_text(text, encoding="utf-8")


def write_table(table: pd.DataFrame, path: str | os.PathLike, overwrite: bool) -> None:
    with new_file(path, overwrite, TABLE_SUFFIXES) as draft:
        if draft.suffix == ".parquet":
            table.to_parquet(draft, index=False)
            return
        table = table.apply(_without_formulas)
        table.columns = _without_formulas(table.columns.to_series())
        table.to_csv(draft, sep=_SEPARATORS[draft.suffix], index=False)


def _without_formulas(cells: pd.Series) -> pd.Series:
    """A spreadsheet would run `=1+1`, and takes `'=1+1` for text."""
    if cells.dtype.kind != "O":
        return cells
    text = cells.astype("str")
    would_run = text.str.match(r"\s*[-+=@].") & ~text.str.fullmatch(r"[-+][\d.]+")
    return text.mask(would_run, "'" + text)
