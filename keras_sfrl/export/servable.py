"""What an export holds, and the answers that it must give."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends import backend
from keras_sfrl.backends.keras_internals import layers_of
from keras_sfrl.streams.pixels import ValueRange

DEFAULT_SIGNATURE = "serving_default"
SAMPLE_ROWS = 12


class Parts(NamedTuple):
    """
    Attributes:
        inputs: a `keras.Input` for each array that the model takes.
        value_range: that of its images, if it is declared.
        settings: for the model card.
    """

    inputs: Nested
    encoder: keras.Layer
    head: keras.Layer
    value_range: ValueRange | None
    settings: dict[str, Any]


class Signature(NamedTuple):
    """One way to call an export.

    Attributes:
        sample: made-up rows, by input. They give each input's name, type and shape.
        read: turns such inputs into the network's, with TensorFlow's own operations.
        notes: what each input holds, in words.
    """

    sample: dict[str, np.ndarray]
    read: Callable[[dict[str, Tensor]], Nested]
    notes: dict[str, str]


@dataclasses.dataclass(frozen=True)
class Servable:
    """
    Attributes:
        network: gives the class probabilities and the embedding.
        classes: what `label` says for each class.
        expected: the live model's outputs for the sample of any signature.
        threshold: as in `TableClassifier`, for the class of index `positive`.
        settings: those that the model was trained with.
        digest: what its audits know it by, if they do.
        balance: what it does to found groups, in words, if it was asked to.
        device: where `expected` was computed.
    """

    network: keras.Model
    signatures: dict[str, Signature]
    classes: np.ndarray
    expected: dict[str, np.ndarray]
    settings: dict[str, object]
    positive: int | None = None
    threshold: float | None = None
    digest: str | None = None
    balance: str | None = None
    device: str = dataclasses.field(default_factory=backend.device_name)

    @property
    def tolerance(self) -> float:
        """Half precision keeps three digits, and so do a GPU's float32 products."""
        is_half = any("16" in layer.compute_dtype for layer in layers_of(self.network))
        return 5e-2 if is_half or self.device != "CPU" else 1e-4


def inference_network(inputs: Nested, logits: Tensor, embedding: Tensor) -> keras.Model:
    """Only the layers on the way to these: no augmenter, projector or optimizer."""
    logits, embedding = (ops.cast(part, "float32") for part in (logits, embedding))
    return keras.Model(inputs, [ops.softmax(logits), embedding])


def servable_classes(classes: object) -> np.ndarray:
    """Numbers and booleans stay as they are, and anything else becomes text."""
    plain = np.array(np.asarray(classes).tolist())
    return plain if plain.dtype.kind in "bif" else plain.astype(str).astype(object)
