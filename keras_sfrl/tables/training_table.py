"""A raw table and its labels, read once for any number of trainings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels
from keras_sfrl.frames.classes import Classes
from keras_sfrl.frames.stray_rows import require_only_records
from keras_sfrl.tables.inference import infer_schema
from keras_sfrl.tables.rows import Rows, training_classes
from keras_sfrl.tables.schema import Column, Kind, to_matrix


class TrainingTable(NamedTuple):
    """
    Attributes:
        label: the name of the labels.
        notes: each column's type, or why it is left out.
        seed: it split the rows, and seeds the network.
    """

    label: Any
    classes: Levels
    schema: Sequence[Column]
    notes: list[dict[str, str]]
    rows: Rows
    seed: int

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        classes: Classes,
        unlabeled: Any,
        ignore: Sequence[str],
        column_types: Mapping[str, Kind] | None,
        held_share: float,
        seed: int,
    ) -> Self:
        frame, labels = columns.table_and_labels(X, y)
        require_only_records(frame)
        levels = training_classes(labels, classes, unlabeled)
        schema, notes = infer_schema(frame, labels, ignore, column_types, levels.codes)
        matrix = to_matrix(frame, schema, warn_about=("number", "date"))
        rows = Rows.split(matrix, levels.codes, held_share, seed)
        return cls(labels.name, levels, schema, notes, rows, seed)
