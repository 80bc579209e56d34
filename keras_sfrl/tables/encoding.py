"""The features of a row, as a layer, so that they are saved and served with it."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_sfrl._types import Tensor
from keras_sfrl.frames.notation import Notation
from keras_sfrl.frames.writing import to_plain
from keras_sfrl.tables.schema import MISSING, OTHER, Column

# Across a bin, a row moves half as far as it does between two categories.
_RAMP_HEIGHT = 0.7


@keras.saving.register_keras_serializable(package="keras_sfrl")
class TableEncoding(keras.layers.Layer):
    """Turns the output of `to_matrix` into three kinds of feature.

    - A ramp for each bin of a number or date, and one across all its bins. Together
      they can run straight or bend, and an outlier counts as the last knot.
    - A flag for each category, and for each column that has missing cells.
    - A sine and a cosine for each cycle of a date.
    """

    def __init__(self, schema: Sequence[Column], **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"  # Half precision would round amounts and days.
        super().__init__(**kwargs)
        self.schema = tuple(schema)
        ramps, flags, waves = [], [], []
        for place, column in enumerate(schema):
            ramps += [(place, *ramp) for ramp in _ramps(column.knots)]
            marks = [OTHER] * column.has_others + [MISSING] * column.has_missing
            flags += [
                (place, code) for code in [*range(len(column.categories)), *marks]
            ]
            waves += [
                (place, period, phase)
                for period in column.periods
                for phase in (0, math.pi / 2)
            ]
        self._medians = np.array([column.median for column in schema], "float32")
        self._ramps, self._flags, self._waves = (
            np.array(rows, "float32").T for rows in (ramps, flags, waves)
        )
        self.width = len(ramps) + len(flags) + len(waves)

    def call(self, cells: Tensor) -> Tensor:
        def pick(table: Tensor, places: np.ndarray) -> Tensor:
            return ops.take(table, places.astype("int32"), axis=1)

        filled = ops.where(ops.equal(cells, MISSING), self._medians, cells)
        features = []
        if self._ramps.size:
            places, starts, ends, heights = self._ramps
            climbed = ops.divide(
                ops.subtract(pick(filled, places), starts), ends - starts
            )
            features.append(ops.multiply(ops.clip(climbed, 0, 1) - 0.5, heights))
        if self._flags.size:
            places, codes = self._flags
            features.append(ops.cast(ops.equal(pick(cells, places), codes), "float32"))
        if self._waves.size:
            places, periods, phases = self._waves
            turns = ops.divide(ops.mod(pick(filled, places), periods), periods)
            features.append(ops.sin(ops.add(2 * math.pi * turns, phases)) / 2)
        return ops.concatenate(features, axis=1)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.width

    def get_config(self) -> dict[str, Any]:
        schema = to_plain(map(dataclasses.asdict, self.schema))
        return {**super().get_config(), "schema": schema}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "schema": list(map(_column, config["schema"]))})


def _column(saved: dict[str, Any]) -> Column:
    notation = saved.get("notation", {"is_strict": True})  # Formats 1 and 2 have none.
    return Column(**{**saved, "notation": Notation(**notation)})


def _ramps(knots: Sequence[float]) -> list[tuple[float, float, float]]:
    """The start, end and height of each. The long one weighs as much as the rest."""
    ramps = [(*ends, _RAMP_HEIGHT) for ends in itertools.pairwise(knots)]
    if len(ramps) > 1:
        ramps.append((knots[0], knots[-1], _RAMP_HEIGHT * math.sqrt(len(ramps))))
    return ramps
