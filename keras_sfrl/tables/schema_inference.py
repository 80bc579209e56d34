"""Decides what each column is, or why the model should not see it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels, same_cells
from keras_sfrl.frames.notation import Notation, TableNotation
from keras_sfrl.tables import screening, summaries, values
from keras_sfrl.tables.kinds import IDENTIFIER, Cells, kind_of
from keras_sfrl.tables.schema import KINDS, Column, Kind, LeftOut

MAX_COLUMNS = 5000


def infer_schema(
    frame: pd.DataFrame,
    labels: pd.Series,
    ignore: Sequence[str],
    column_types: Mapping[str, Kind] | None,
    classes: np.ndarray | None = None,
    entity: pd.Series | None = None,
) -> tuple[list[Column], list[dict[str, str]]]:
    """The columns to use, and for every column its `column`, `type` and `note`.

    `classes` are the labels' codes, if they have been read already.
    """
    ignore = columns.as_names(ignore)
    column_types = {str(k).strip(): kind for k, kind in (column_types or {}).items()}
    columns.require_columns(ignore, frame.columns, "to ignore")
    columns.require_columns(column_types, frame.columns, "to give a type")
    for name, kind in column_types.items():
        if kind not in KINDS:
            raise ValueError(
                f"The type of {name!r} must be one of {KINDS}. Received: {kind!r}"
            )
    if frame.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"A table may have {MAX_COLUMNS:,} columns. Received: {frame.shape[1]:,}"
        )

    withheld = [cells for name, cells in frame.items() if name in ignore]
    if classes is None:
        classes = Levels.of(labels, classes=True).codes
    allowed = [(c, Notation()) for name, c in frame.items() if name not in ignore]
    table = TableNotation(frame.attrs, allowed)
    schema, notes = [], []
    for (name, cells), repeats in zip(
        frame.items(), frame.columns.duplicated(), strict=True
    ):
        try:
            if name in ignore:
                raise LeftOut("ignored")
            if entity is not None and (
                name == entity.name or same_cells(cells, entity)
            ):
                raise LeftOut(f"{IDENTIFIER}: the entity")
            if repeats:
                raise LeftOut("repeats an earlier column's name")
            if cells.dtype.kind == "c":
                raise ValueError(f"Complex data not supported: {name!r} holds it.")
            screening.screen(frame[[name]], [] if name in column_types else withheld)
            screening.screen_for_label(cells, labels, classes)
            column, note = _describe(Cells(cells), column_types.get(name), table)
        except LeftOut as reason:
            notes.append({"column": name, "type": "left out", "note": str(reason)})
        else:
            schema.append(column)
            notes.append({"column": name, "type": column.kind, "note": note})
    if not schema:
        reasons = {note["column"]: note["note"] for note in notes[:10]}
        raise ValueError(f"The table has no column to learn from: {reasons}")
    return schema, notes


def _describe(
    column: Cells, given: Kind | None, table: TableNotation
) -> tuple[Column, str]:
    kind = given or kind_of(column)
    if kind == "category":
        levels = column.levels
        if not given and len(levels.keys) > max(10, 0.9 * levels.counts.sum()):
            raise LeftOut(f"{IDENTIFIER} or free text: nearly every cell differs")
        return summaries.of_categories(column.name, levels)
    read, notation = values.typed_values(column.cells, kind), Notation()
    if read is None and kind == "date":
        order = table.order_to_remember(column.dates)
        notation = Notation(order=order, date_formats=table.date_formats)
        read = values.written_days(column.dates, table, notation)
    elif read is None:
        numbers = column.numbers
        unit = numbers.rows_by_unit.index[0] if numbers.units.any() else ""
        notation = Notation(table.mark_to_remember(numbers), unit)
        read = values.written_numbers(
            numbers, table.mark_of(numbers, Notation()), notation
        )
    if given and np.isnan(read.values).all() and len(read.strays):
        raise ValueError(f"The column {column.name!r} has no {kind} in any cell.")
    return summaries.of_values(column.name, kind, read, notation)
