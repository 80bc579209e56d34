"""What a classifier is given, and what each kind of input must say about reading it."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_sfrl._types import Matrix
from keras_sfrl.auditing.groups import named_inputs, sensitive_columns
from keras_sfrl.auditing.subject import Shown
from keras_sfrl.classifier.model import batch_sizes
from keras_sfrl.export.servable import Signature
from keras_sfrl.frames import columns
from keras_sfrl.frames.cells import same_cells
from keras_sfrl.frames.entities import entity_codes
from keras_sfrl.frames.row_facts import read_flags
from keras_sfrl.frames.stray_rows import require_only_records
from keras_sfrl.people import People

_FACTS = {
    "entity": ("entity", "to tell people apart by"),
    "picked": ("picked", "that says which rows were picked"),
    "weights": ("sample_weight", "to take weights from"),
}


@dataclasses.dataclass(frozen=True)
class Examples:
    """
    Attributes:
        inputs: what the model reads. It has a length, and takes an array of positions.
        table: a row for each example, whose columns labels and groups may name.
        is_indexed: whether the table's index is the user's own.
        entity, picked, weights: the columns that `fit` got as such, if any.
        features: the names of the inputs' columns, if the table does not hold these.
    """

    inputs: Any
    table: pd.DataFrame
    is_indexed: bool = True
    entity: pd.Series | None = None
    features: tuple[str, ...] = ()
    picked: pd.Series | None = None
    weights: pd.Series | None = None

    @classmethod
    def bare(cls, inputs: Any) -> Self:
        return cls(inputs, pd.DataFrame(index=range(len(inputs))), is_indexed=False)

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray) -> Self:
        inputs = getattr(self.inputs, "iloc", self.inputs)[rows]
        parts = {name: getattr(self, name) for name in ("table", *_FACTS)}
        taken = {k: part.iloc[rows] for k, part in parts.items() if part is not None}
        return dataclasses.replace(self, inputs=inputs, **taken)

    def shown(self, rows: np.ndarray, reader: "Reader") -> list[Shown]:
        """Each is named by its place, as a file's name may be a person's."""
        pairs = zip(rows, reader.shown(self.take(rows).inputs), strict=True)
        return [each._replace(name=f"number {row + 1:,}") for row, each in pairs]

    def require_only_records(self) -> None:
        if isinstance(self.inputs, pd.DataFrame):
            require_only_records(self.inputs)

    def given(
        self, entity: Any = None, picked: Any = None, sample_weight: Any = None
    ) -> Self:
        """With those of `fit`'s arguments."""
        pairs = zip(_FACTS.items(), (entity, picked, sample_weight), strict=True)
        found = {
            name: self.column(given, *meaning)
            for (name, meaning), given in pairs
            if given is not None
        }
        return dataclasses.replace(self, **found)

    @property
    def withheld(self) -> list[str]:
        """The columns that say how a row was sampled, which must be no inputs."""
        return [
            str(cells.name)
            for cells in (self.picked, self.weights)
            if cells is not None and (cells.name in self.features or self._has(cells))
        ]

    def _has(self, cells: pd.Series) -> bool:
        """A Series that was worked out from a column keeps that column's name."""
        if cells.name not in self.table.columns:
            return False
        return same_cells(cells, columns.column(self.table, cells.name, ""))

    @property
    def is_picked(self) -> np.ndarray:
        if self.picked is None:
            return np.zeros(len(self), bool)
        return read_flags(self.picked, "picked")

    @property
    def people(self) -> People:
        return None if self.entity is None else entity_codes(self.entity)

    def find(self, name: Any) -> str | None:
        return None if name is None else columns.find(str(name), self.table.columns)

    def labels(self, y: Any) -> pd.Series:
        return self.column(y, "y", "to take labels from")

    def column(self, given: Any, argument: str, purpose: str) -> pd.Series:
        """`given` names a column, or holds a value for each example."""
        if is_name(given):
            return columns.column(self.table, str(given).strip(), purpose)
        values = columns.as_series(given := self._in_order(given, argument), argument)
        self._require_paired(**{argument: given})
        return values.set_axis(self.table.index)

    def groups(self, given: Any) -> dict[str, pd.Series]:
        """`given` names the sensitive columns, or holds their values."""
        is_list = isinstance(given, list | tuple | pd.Index)
        if is_name(given) or (is_list and not self._is_one_each(given)):
            return columns.select(self.table, given, "to make groups of")
        self._require_paired(**named_inputs(given := self._in_order(given, "groups")))
        found = sensitive_columns(given).items()
        return {name: values.set_axis(self.table.index) for name, values in found}

    def _in_order(self, given: Any, argument: str) -> Any:
        return given

    def _is_one_each(self, given: Sequence) -> bool:
        return len(given) == len(self) and not {*map(str, given)} <= {*self.table}

    def _require_paired(self, **values: Any) -> None:
        own = self.table if self.is_indexed else range(len(self))
        columns.require_paired(X=own, **values)


def is_name(given: Any) -> bool:
    return isinstance(given, str | int | np.integer)


class Reader(abc.ABC):
    """Turns one kind of input into what its network takes, as it learned to.

    Attributes:
        encoding: the encoder's fixed first layer, if a linear model can use its output.
        notes: for each column of a table, its `column`, `type` and `note`.
        identifiers: the columns that it left out for naming someone.
        columns: those that it reads.
    """

    encoding: keras.Layer | None = None
    notes: Sequence[dict[str, str]] = ()
    identifiers: Sequence[str] = ()
    columns: Sequence[str] = ()

    @abc.abstractmethod
    def matrix(self, inputs: Any) -> Matrix:
        """The network's input."""

    @abc.abstractmethod
    def signatures(self) -> tuple[dict[str, Signature], Any]:
        """The ways to call an export, and the inputs that their samples stand for."""

    def features(self, matrix: Matrix) -> np.ndarray:
        """What a model that is no network gets."""
        size = batch_sizes(matrix)[-1]
        starts = range(0, len(matrix), size)
        return np.concatenate([self._features(matrix[s : s + size]) for s in starts])

    def _features(self, batch: np.ndarray) -> np.ndarray:
        assert self.encoding is not None
        return ops.convert_to_numpy(self.encoding(batch))

    def marks(self, inputs: Any, matrix: Matrix) -> Matrix:
        """Numbers by which each example is known again."""
        return matrix

    def describe(self, matrix: Matrix, group: np.ndarray) -> list[list[str]]:
        """For each group of these training examples, what sets it apart in words."""
        return [[] for _ in range(group.max() + 1)]

    def shown(self, inputs: Any) -> list[Shown]:
        """Each of a few examples, for a page."""
        return [Shown()] * len(inputs)

    def slices(
        self, inputs: Any, matrix: Matrix, rows: np.ndarray, is_wrong: np.ndarray
    ) -> pd.DataFrame | None:
        """As `find_slices`, among those `rows`, if inputs have columns to speak of."""
        return None
