"""What kind of input a command was given, and the options that go with each."""

import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import keras_sfrl as sfrl
from keras_sfrl.frames import columns
from keras_sfrl.images.folders import is_for_images

TABLE, PHOTOS, VECTORS = "a table", "a folder of photos", "a .npy file of vectors"
ESTIMATORS = {
    TABLE: "TableClassifier",
    PHOTOS: "ImageClassifier",
    VECTORS: "VectorClassifier",
}
_ONLY_FOR = {
    "ignore": [TABLE],
    "types": [TABLE],
    "table": [PHOTOS, VECTORS],
    "audit_table": [TABLE, PHOTOS],
    **{
        name: [PHOTOS]
        for name in ("backbone", "fine_tune", "image_size", "bit_depth", "no_cache")
    },
}
_READING = "names", "header", "separator", "decimal", "date_format", "encoding", "sheet"


class Given(NamedTuple):
    """It is read without Keras, so that a misspelt name is refused at once.

    Attributes:
        table: the table itself, or what is known of each photo or vector.
    """

    kind: str
    path: Path
    table: pd.DataFrame | None

    def require_columns(self, names: Any, purpose: str) -> None:
        if self.table is None and columns.as_names(names):
            raise ValueError(f"Give --table, with a column {purpose}.")
        present = () if self.table is None else self.table.columns
        columns.require_columns(columns.as_names(names), present, purpose)

    def for_classifier(self) -> Any:
        if self.kind != VECTORS:
            return self.table
        from keras_sfrl.vectors.reading import vector_examples

        return vector_examples(self.path, self.table)


def read(options: Namespace, keep_blank_rows: bool = False) -> Given:
    path, kind = options.data, _kind_of(options.data)
    for name, kinds in _ONLY_FOR.items():
        if getattr(options, name, None) and kind not in kinds:
            raise ValueError(
                f"--{name.replace('_', '-')} is for {' or '.join(kinds)}, and {path} "
                f"is {kind}."
            )
    if kind == TABLE:
        return Given(kind, path, _table(path, options, keep_blank_rows))
    table = options.table and _table(options.table, options, kind == VECTORS)
    if kind == PHOTOS:
        table = sfrl.read_images(path, table, only_listed=options.command == "audit")
    return Given(kind, path, table)


def read_for_training(options: Namespace) -> Given:
    given = read(options)
    if given.kind == PHOTOS and options.label and not options.table:
        raise ValueError(
            "--label names a column of --table. Leave it out if each subfolder is a "
            "class."
        )
    if options.label is None and given.kind != PHOTOS:
        raise ValueError("Give --label, the name of the column of labels.")
    given.require_columns(options.label, "to take labels from")
    given.require_columns(options.entity, "to tell people apart by")
    given.require_columns(options.ignore, "to ignore")
    given.require_columns(options.sample_weight, "to take weights from")
    return given


def read_audit_table(given: Given, options: Namespace) -> pd.DataFrame:
    table = _table(options.audit_table, options)
    is_table = given.kind == TABLE
    return table if is_table else sfrl.read_images(given.path, table, only_listed=True)


def read_sheet(path: Path, options: Namespace) -> pd.DataFrame:
    return sfrl.read_table(
        path, header=True, encoding=options.encoding, keep_blank_rows=True
    )


def settings(given: Given, options: Namespace) -> dict[str, Any]:
    """Those of the classifier that the options give, and that this kind alone has."""
    if given.kind == TABLE and hasattr(options, "ignore"):
        return {"ignore": options.ignore, "column_types": dict(options.types)}
    names = "backbone", "fine_tune", "image_size", "bit_depth"
    found = {name: value for name in names if (value := getattr(options, name, None))}
    if found.get("backbone", "").lower() == "none":
        found["backbone"] = None
    return found | ({"cache": False} if options.no_cache else {})


def names_of_rows(given: Given, options: Namespace, count: int) -> dict[str, Any]:
    """Each photo's path, or where each row stands in its file, blank ones counted."""
    if given.kind == PHOTOS and given.table is not None:
        spelled = (os.fsencode(name) for name in given.table.index)
        return {"file": [name.decode(errors="backslashreplace") for name in spelled]}
    if given.kind == VECTORS:
        return {"row": np.arange(count) + 1}
    with warnings.catch_warnings(action="ignore"):  # They have been shown once.
        table = _table(given.path, options, keep_blank_rows=True)
    return {
        "row": (table if len(table) == count else table.dropna(how="all")).index + 1
    }


def _kind_of(path: Path) -> str:
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.is_dir():
        return PHOTOS if is_for_images(path) else TABLE
    return VECTORS if path.suffix.lower() == ".npy" else TABLE


def _table(
    path: Path, options: Namespace, keep_blank_rows: bool = False
) -> pd.DataFrame:
    if path.suffix == ".keras":
        raise ValueError(f"{path} is a model, where a table is expected.")
    named = (getattr(options, name, None) for name in ("id", "groups", "entity"))
    verbatim = ["file", *(each for name in named for each in columns.as_names(name))]
    reading = {name: getattr(options, name) for name in _READING}
    return sfrl.read_table(
        path, verbatim=verbatim, keep_blank_rows=keep_blank_rows, **reading
    )
