"""The export of a table classifier, which takes raw columns by name."""

import functools
import warnings
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd

from keras_sfrl.export.servable import (
    DEFAULT_SIGNATURE,
    SAMPLE_ROWS,
    Servable,
    Signature,
    inference_network,
    servable_classes,
)
from keras_sfrl.frames.cells import DataWarning
from keras_sfrl.tables.decisions import checked_positive, decide
from keras_sfrl.tables.schema import Column, to_matrix
from keras_sfrl.tables.served_cells import read_columns

if TYPE_CHECKING:
    from keras_sfrl.tables.predictor import TablePredictor

_NOTES = {
    "number": "a number, or NaN if missing",
    "category": "a category, or empty if missing",
    "date": "an ISO date, or empty if missing",
}


def table_servable(classifier: "TablePredictor") -> Servable:
    model, classes = classifier.model_, servable_classes(classifier.classes_)
    schema, rng = model.schema, np.random.default_rng(0)
    positive = checked_positive(
        classifier.classes_, classifier.positive, classifier.threshold
    )
    sample = {column.name: _made_up(column, rng) for column in schema}
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        frame = pd.DataFrame(sample)
        probabilities = classifier.predict_proba(frame)
        expected = {
            "probabilities": probabilities,
            "label": classes[decide(probabilities, positive, classifier.threshold)],
            "embedding": model.run(to_matrix(frame, schema), "features"),
        }
    notes = {column.name: _note(column) for column in schema}
    signature = Signature(sample, functools.partial(read_columns, schema), notes)
    cells, scale = keras.Input((len(schema),)), float(model.scale.numpy())
    return Servable(
        inference_network(cells, *model.outputs_for(cells, scale)),
        {DEFAULT_SIGNATURE: signature},
        classes,
        expected,
        {k: v for k, v in classifier.get_params().items() if k != "verbose"},
        positive,
        classifier.threshold,
        classifier.digest(),
    )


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
