"""`TableClassifier`: the method as a scikit-learn estimator of raw tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.utils import Tags

from keras_sfrl import encoders
from keras_sfrl.auditing.subject import Shown
from keras_sfrl.augmenters import TableAugmenter
from keras_sfrl.classifier.estimator import Classifier
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.model import ClassifierModel
from keras_sfrl.export.servable import Signature
from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import Levels
from keras_sfrl.tables.conditions import Conditions
from keras_sfrl.tables.encoding import TableEncoding
from keras_sfrl.tables.kinds import IDENTIFIER
from keras_sfrl.tables.schema import Column, Kind, to_matrix
from keras_sfrl.tables.schema_inference import infer_schema
from keras_sfrl.tables.slices import confirmed_slices


@keras.saving.register_keras_serializable(package="keras_sfrl")
class TableModel(ClassifierModel):
    """Takes the output of `to_matrix`."""

    @property
    def schema(self) -> Sequence[Column]:
        return self.encoding.schema


class TableReader(Reader):
    def __init__(
        self,
        encoding: TableEncoding,
        notes: Sequence[dict[str, str]] = (),
        trained: pd.DataFrame | None = None,
    ) -> None:
        self._trained = trained
        self.encoding, self.schema, self.notes = encoding, encoding.schema, notes
        self.columns = [column.name for column in self.schema]
        self.identifiers = [
            note["column"] for note in notes if note["note"].startswith(IDENTIFIER)
        ]

    def matrix(self, inputs: pd.DataFrame) -> np.ndarray:
        return to_matrix(inputs, self.schema)

    def signatures(self) -> tuple[dict[str, Signature], pd.DataFrame]:
        from keras_sfrl.tables.signature import signatures  # It needs TensorFlow.

        return signatures(self.schema)

    def describe(self, matrix: np.ndarray, group: np.ndarray) -> list[list[str]]:
        return Conditions(self.schema, self._trained).traits(matrix, group)

    def shown(self, inputs: pd.DataFrame) -> list[Shown]:
        cells = pd.DataFrame(columns.select(inputs, self.columns, "")).astype(object)
        return [
            Shown("; ".join(f"{k}: {v}" for k, v in row.items() if pd.notna(v)))
            for row in cells.to_dict("records")
        ]

    def slices(
        self,
        inputs: pd.DataFrame,
        matrix: np.ndarray,
        rows: np.ndarray,
        is_wrong: np.ndarray,
    ) -> pd.DataFrame:
        return confirmed_slices(Conditions(self.schema, inputs), matrix[rows], is_wrong)


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class TableClassifier(Classifier):
    """A classifier of raw tables with few labels, trained for its worst-off group.

    It infers each column's type, trains a `FairContrastiveModel`, stops on held-back
    labeled rows, and calibrates its probabilities on them. `X` is a DataFrame of
    numbers, text, booleans and dates, whose cells may be missing. After `fit`,
    `columns_` has each column's type, or why it was left out, and columns are found by
    name.

    Args:
        ignore: columns that the model must not read, such as sensitive ones.
        column_types: "number", "category" or "date" for any column, by name, in place
            of what would be inferred.
    """

    ignore: Sequence[str] = ()
    column_types: Mapping[str, Kind] | None = None

    model_class = TableModel
    may_hold_copies = False

    def examples(self, X: Any) -> Examples:
        if isinstance(X, Examples):
            return X
        frame = columns.as_frame(X, "X")
        return Examples(frame, frame, is_indexed=isinstance(X, pd.DataFrame))

    def _known_examples(self, X: Any) -> Examples:
        """An array has no names, so its columns stand as they did in training."""
        examples = super()._known_examples(X)
        if not isinstance(X, np.ndarray | list):
            return examples
        self._require_width(examples.table.shape[1])
        frame = examples.table.set_axis(self.feature_names_in_, axis=1)
        return Examples(frame, frame, is_indexed=False)

    def identities(self, examples: Examples, shown: Sequence[str]) -> np.ndarray:
        """Of the cells as categories, so that 1.5 and 1.50 are alike, in any order."""
        prints = np.zeros(len(examples), "uint64")
        for name, cells in columns.select(examples.table, shown, "").items():
            levels = Levels.of(cells)
            keys = [
                key if np.isnan(number) else f"{number:.15g}"
                for key, number in zip(levels.keys, levels.numbers, strict=True)
            ]
            named = np.array([f"{name}={key}" for key in keys], object)
            prints += levels.spread(pd.util.hash_array(named), np.uint64(0))
        return prints

    def cells_to_label_by(self, examples: Examples) -> pd.DataFrame:
        """With identifiers and free text, which help a person but no model."""
        notes = self.columns_
        is_shown = (notes.type != "left out") | notes.note.str.startswith(IDENTIFIER)
        names = [name for name in notes.index[is_shown] if name in examples.table]
        return pd.DataFrame(columns.select(examples.table, names, ""))

    def learn_to_read(
        self,
        examples: Examples,
        labels: pd.Series,
        classes: np.ndarray,
        withheld: Sequence[str] = (),
    ) -> tuple[Reader, np.ndarray]:
        frame, ignore = examples.inputs, [*columns.as_names(self.ignore), *withheld]
        schema, notes = infer_schema(
            frame, labels, ignore, self.column_types, classes, examples.entity
        )
        matrix = to_matrix(frame, schema, warn_about=("number", "date"))
        return TableReader(TableEncoding(schema), notes, frame), matrix

    def _new_layers(
        self, reader: TableReader, seed: int
    ) -> tuple[keras.Layer, keras.Layer]:
        layers = [TableEncoding(reader.schema), encoders.mlp(self.units, seed=seed)]
        augmenter = TableAugmenter(rate=self.corruption)
        return keras.Sequential(layers, name="encoder"), augmenter

    def _reader(self) -> Reader:
        return TableReader(self.model_.encoding)

    def _adopt(self, model: ClassifierModel, classes: np.ndarray) -> Self:
        self.columns_ = pd.DataFrame(model.facts["columns"]).set_index("column")
        self.feature_names_in_ = self.columns_.index.to_numpy(object)
        self.n_features_in_ = len(self.feature_names_in_)
        return super()._adopt(model, classes)

    def _saved_settings(self) -> dict[str, Any]:
        # By their names as text: JSON has no tuple, which a name may be.
        return super()._saved_settings() | {"ignore": columns.as_names(self.ignore)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.categorical = True
        return tags
