"""The export of a table classifier, which takes raw columns by name."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_sfrl.export.servable import DEFAULT_SIGNATURE, SAMPLE_ROWS, Signature
from keras_sfrl.tables.schema import Column
from keras_sfrl.tables.served_cells import read_columns

_NOTES = {
    "number": "a number, or NaN if missing",
    "category": "a category, or empty if missing",
    "date": "an ISO date, or empty if missing",
}


def signatures(schema: Sequence[Column]) -> tuple[dict[str, Signature], pd.DataFrame]:
    rng = np.random.default_rng(0)
    sample = {column.name: _made_up(column, rng) for column in schema}
    notes = {column.name: _note(column) for column in schema}
    signature = Signature(sample, functools.partial(read_columns, schema), notes)
    return {DEFAULT_SIGNATURE: signature}, pd.DataFrame(sample)


def _note(column: Column) -> str:
    unit = column.notation.unit
    scale = "; 0.5 is 50%" if unit == "%" else f"; in {unit}" if unit else ""
    return _NOTES[column.kind] + scale


def _made_up(column: Column, rng: np.random.Generator) -> np.ndarray:
    """Cells drawn from the schema, and so from no row. The last two are unknown."""
    if column.kind == "category":
        known = rng.choice(column.categories, SAMPLE_ROWS - 2).tolist()
        return np.array([*known, "never seen", ""], object)
    known = rng.choice(column.knots, SAMPLE_ROWS - 2)
    if column.kind == "number":
        return np.array([*known, np.inf, np.nan], "float32")
    dates = known.astype(int).astype("datetime64[D]").astype(str).tolist()
    return np.array([*dates, "2000-02-29T12:30:00+01:00", ""], object)
