"""Reads vectors from an array, a frame or a `.npy` file, without copying them."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from keras_sfrl._types import Matrix
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.export.servable import DEFAULT_SIGNATURE, SAMPLE_ROWS, Signature
from keras_sfrl.streams.sources import Selection, require_finite
from keras_sfrl.vectors.encoding import VectorEncoding

MAX_FEATURES = 20_000
_INPUT = "inputs"


def vector_examples(X: Any, table: pd.DataFrame | None = None) -> Examples:
    """`table` has a row for each vector, in their order."""
    if isinstance(X, str | os.PathLike):
        X = _mapped(X)
    is_indexed = isinstance(X, pd.DataFrame | pd.Series)
    known = pd.DataFrame(index=X.index) if is_indexed else table
    features = tuple(map(str, getattr(X, "columns", ())))
    if isinstance(X, pd.Series) and X.dtype.kind == "O":  # A column of embeddings.
        X = X.tolist()
    array = check_array(
        X, ensure_all_finite=False, ensure_min_samples=0, input_name="X"
    )
    if array.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"A vector may have {MAX_FEATURES:,} features. Received: {array.shape[1]:,}"
        )
    if known is not None and len(known) != len(array):
        raise ValueError(
            "The table must have a row for each vector, in their order. "
            f"Received: {len(known):,} rows, and {len(array):,} vectors"
        )
    vectors = Selection(array, dtype="float32")
    examples = Examples.bare(vectors) if known is None else Examples(vectors, known)
    return dataclasses.replace(examples, features=features)


def _mapped(path: str | os.PathLike) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(
            f"{path} is no whole .npy file of numbers. Write one with "
            f"`numpy.save(path, numpy.stack(vectors))`. Cause: {error}"
        ) from None


class VectorReader(Reader):
    encoding: VectorEncoding

    def __init__(self, encoding: VectorEncoding) -> None:
        self.encoding, self.columns = encoding, encoding.names

    def matrix(self, inputs: Matrix) -> Matrix:
        require_finite(inputs, "X")
        return inputs

    def signatures(self) -> tuple[dict[str, Signature], np.ndarray]:
        center, factor = self.encoding.get_weights()
        draws = np.random.default_rng(0).normal(size=(SAMPLE_ROWS, len(center)))
        sample = (center + draws / np.where(factor, factor, np.inf)).astype("float32")
        signature = Signature(
            {_INPUT: sample},
            lambda inputs: inputs[_INPUT],
            {_INPUT: "vectors, made as those of training were"},
        )
        return {DEFAULT_SIGNATURE: signature}, sample
