"""`VectorClassifier`: the method as a scikit-learn estimator of embeddings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from keras_sfrl import encoders
from keras_sfrl._types import Matrix
from keras_sfrl.augmenters import VectorAugmenter
from keras_sfrl.classifier.estimator import Classifier
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.classifier.model import ClassifierModel
from keras_sfrl.streams.sources import require_finite
from keras_sfrl.vectors.encoding import VectorEncoding
from keras_sfrl.vectors.reading import VectorReader, vector_examples

# Pretrained vectors are nearly linear in most labels, and few rows fit no more.
BLEND = 0.75


@keras.saving.register_keras_serializable(package="keras_sfrl")
class VectorModel(ClassifierModel):
    """Takes vectors as they were given."""


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class VectorClassifier(Classifier):
    """A classifier of embeddings with few labels, trained for its worst-off group.

    `X` has a vector for each example, of a text, an image or anything else: a 2-D
    array, which may be memory-mapped, a DataFrame of numbers, or a `.npy` file's path.

    Args:
    """

    blend: float = BLEND

    model_class = VectorModel

    def examples(self, X: Any) -> Examples:
        return X if isinstance(X, Examples) else vector_examples(X)

    def _known_examples(self, X: Any) -> Examples:
        examples = super()._known_examples(X)
        self._require_width(examples.inputs.shape[1])
        names, trained = examples.features, self.model_.encoding.names
        if names and trained and names != trained:
            raise ValueError(
                "The features must be those of training, in the same order. "
                f"Received: {names[:3]}…, against {trained[:3]}…"
            )
        return examples

    def learn_to_read(
        self,
        examples: Examples,
        labels: pd.Series,
        classes: np.ndarray,
        withheld: Sequence[str] = (),
    ) -> tuple[Reader, Matrix]:
        names = labels.name, getattr(examples.entity, "name", None), *withheld
        if unwanted := [name for name in names if name in examples.features]:
            raise ValueError(
                f"Every column of `X` is a feature, so drop {unwanted[0]!r} from it."
            )
        require_finite(examples.inputs, "X")
        encoding = VectorEncoding.of(examples.inputs, examples.features)
        return VectorReader(encoding), examples.inputs

    def _new_layers(self, reader: Reader, seed: int) -> tuple[keras.Layer, keras.Layer]:
        return vector_layers(reader.encoding, self.units, self.corruption, seed)

    def _reader(self) -> Reader:
        return VectorReader(self.model_.encoding)

    def _adopt(self, model: ClassifierModel, classes: np.ndarray) -> Self:
        self.n_features_in_ = model.encoding.width
        return super()._adopt(model, classes)


def vector_layers(
    encoding: keras.Layer, units: Sequence[int], corruption: float, seed: int
) -> tuple[keras.Layer, keras.Layer]:
    layers = [encoding, encoders.mlp(units, seed=seed)]
    augmenter = VectorAugmenter(mix=corruption, noise=corruption * 5 / 3)
    return keras.Sequential(layers, name="encoder"), augmenter
