"""Views of a table's rows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.augmenters.donors import donor_distance


@keras.saving.register_keras_serializable(package="keras_sfrl")
class TableAugmenter(keras.layers.Layer):
    """Replaces random columns of each row with those of other rows in the batch.

    Every value of a view is one that really occurs, and the layer stores no data.
    Outside training it returns its input.

    Args:
        column_widths: how many consecutive features make up each column, so that a
            one-hot block is replaced whole: `[1, 1, 3]` is two numbers and a category
            with three values. By default each feature is a column. For dict inputs,
            a dict of such lists, for those entries that need one.
        rate: the chance that a column of a row is replaced.
        seed: fixes the draws outside `fit`. Inside it, the model's seed does.
    """

    def __init__(
        self,
        column_widths: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
        rate: float = 0.3,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["autocast"] = False  # Half precision would round counts and codes.
        super().__init__(**kwargs)
        if not 0 <= rate <= 1:
            raise ValueError(f"`rate` must be from 0 to 1. Received: rate={rate}")
        self.column_widths: Any = None
        if isinstance(column_widths, Mapping):
            self.column_widths = {k: _widths(v) for k, v in column_widths.items()}
        elif column_widths is not None:
            self.column_widths = _widths(column_widths)
        self.rate = float(rate)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: Nested) -> None:
        widths, has_keys = self.column_widths, isinstance(input_shape, Mapping)
        if isinstance(widths, Mapping):
            if not has_keys or not set(widths) <= set(input_shape):
                raise ValueError(
                    "The keys of `column_widths` must be keys of the inputs. "
                    f"Received: {list(widths)}, for inputs of shape {input_shape}"
                )
            for key in widths:
                _check_total(widths[key], input_shape[key])
        elif widths is not None:
            if has_keys or isinstance(input_shape[-1], Sequence):
                raise ValueError(
                    "With several inputs, pass them as a dict, and `column_widths` as "
                    f"a dict with the same keys. Received: column_widths={widths}"
                )
            _check_total(widths, input_shape)

    def call(self, inputs: Nested, training: bool = False) -> Nested:
        if not training or self.rate == 0:
            return inputs
        widths = self.column_widths
        if isinstance(widths, Mapping):
            return {k: self._corrupt(inputs[k], widths.get(k)) for k in sorted(inputs)}
        return tree.map_structure(lambda part: self._corrupt(part, widths), inputs)

    def _corrupt(self, table: Tensor, widths: Sequence[int] | None) -> Tensor:
        rows, features = ops.shape(table)[0], math.prod(table.shape[1:])
        columns = features if widths is None else len(widths)
        # A draw below 1 marks a cell and, being uniform there, also picks its donor.
        draw = keras.random.uniform(
            (rows, columns), 0, 1 / self.rate, "float32", self.seed_generator
        )
        distance = donor_distance(draw, rows)
        donors = (ops.arange(rows)[:, None] + ops.where(draw < 1, distance, 0)) % rows
        if widths is not None:
            column_of = np.repeat(np.arange(columns, dtype="int32"), list(widths))
            donors = ops.take(donors, column_of, axis=1)
        cells = donors * features + ops.arange(features)
        return ops.reshape(ops.take(ops.reshape(table, [-1]), cells), ops.shape(table))

    def compute_output_spec(self, inputs: Nested, training: bool = False) -> Nested:
        return tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), inputs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "column_widths": self.column_widths,
            "rate": self.rate,
            "seed": self.seed,
        }


def _widths(values: Sequence[int]) -> list[int]:
    if np.ndim(values) != 1 or not all(w == int(w) and w >= 1 for w in values):
        raise ValueError(
            "`column_widths` must be a list of whole numbers of 1 or more. "
            f"Received: {values}"
        )
    return [int(width) for width in values]


def _check_total(widths: Sequence[int], shape: Sequence[int]) -> None:
    if sum(widths) != math.prod(shape[1:]):
        raise ValueError(
            f"`column_widths` must add up to the {math.prod(shape[1:])} features of a "
            f"row. Received: {list(widths)}, which add up to {sum(widths)}"
        )
