"""Writes a SavedModel and checks it. Keras must be on its TensorFlow back end."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_sfrl._types import Tensor
from keras_sfrl.backends.keras_internals import layers_of
from keras_sfrl.export import input_names
from keras_sfrl.export.servable import Servable, Signature


class ExportError(ValueError):
    """A model could not be exported, or its export answers otherwise than it does."""


class WriteError(ExportError):
    """The disk would not take it."""


def write_checked(servable: Servable, folder: Path) -> None:
    if tf.distribute.has_strategy():
        raise ExportError("Export outside `strategy.scope()`.")
    with _without_respelling_notes():
        _write(servable, folder)
        _check(servable, folder)


def _write(servable: Servable, folder: Path) -> None:
    network, module = servable.network, tf.Module()
    signatures = {
        name: _traced(servable, name, signature)
        for name, signature in servable.signatures.items()
    }
    # Keras's usual endpoint, which `keras.layers.TFSMLayer` calls.
    specs = keras.tree.map_structure(
        lambda part: tf.TensorSpec(part.shape, part.dtype), network.input
    )
    module.serve = tf.function(lambda x: network(x, training=False)[0], [specs])
    module.weights = [variable.value for variable in network.variables]
    module.lookup_tables = _lookup_tables(network)
    try:
        tf.saved_model.save(module, folder, signatures)
    except (tf.errors.ResourceExhaustedError, tf.errors.OutOfRangeError) as error:
        cause = error.message.rpartition("; ")[2].partition(" [Op:")[0]
        raise WriteError(cause) from error
    names = {name: [*each.sample] for name, each in servable.signatures.items()}
    input_names.rename_inputs(folder, names)


def _lookup_tables(network: keras.Model) -> list:
    layers = layers_of(network)
    return [layer.lookup_table for layer in layers if hasattr(layer, "lookup_table")]


def _traced(servable: Servable, name: str, signature: Signature) -> Callable:
    traced = input_names.traced_names(signature.sample, name)

    def serve(*arrays: Tensor) -> dict[str, Tensor]:
        inputs = signature.read(dict(zip(traced, arrays, strict=True)))
        probabilities, embedding = servable.network(inputs, training=False)
        label = tf.gather(servable.classes, _decide(probabilities, servable))
        return {"probabilities": probabilities, "label": label, "embedding": embedding}

    samples = (tf.constant(signature.sample[name]) for name in traced)
    specs = [
        tf.TensorSpec((None, *sample.shape[1:]), sample.dtype, number)
        for sample, number in zip(samples, traced.values(), strict=True)
    ]
    return tf.function(serve, specs)


def _decide(probabilities: Tensor, servable: Servable) -> Tensor:
    if servable.threshold is not None:
        is_positive = np.arange(len(servable.classes)) == servable.positive
        forced = tf.where(probabilities >= servable.threshold, 2.0, -1.0)
        probabilities = tf.where(is_positive, forced, probabilities)
    return tf.argmax(probabilities, axis=1)


def _check(servable: Servable, folder: Path) -> None:
    loaded, expected = tf.saved_model.load(folder), servable.expected
    is_clear = _margins(servable) > 2 * servable.tolerance
    for name, signature in servable.signatures.items():
        keywords = input_names.python_keywords(signature.sample)
        request = {keywords[k]: tf.constant(v) for k, v in signature.sample.items()}
        served = loaded.signatures[name](**request)
        for output in "probabilities", "embedding":
            scale = max(1, np.abs(expected[output]).max())
            error = np.abs(served[output] - expected[output]).max() / scale
            if not error <= servable.tolerance:
                raise _mismatch(name, f"its `{output}` by {error:.2g}")
        if not np.all((served["label"] == expected["label"])[is_clear]):
            raise _mismatch(name, "its `label`")


def _margins(servable: Servable) -> np.ndarray:
    """How far each row of the sample is from getting another label."""
    probabilities = servable.expected["probabilities"]
    margins = np.diff(np.sort(probabilities))[:, -1]
    if servable.threshold is None:
        return margins
    distances = np.abs(probabilities[:, servable.positive] - servable.threshold)
    return np.minimum(margins, distances)


def _mismatch(signature: str, difference: str) -> ExportError:
    return ExportError(
        f"The export's {signature} differs from the model in {difference}, so "
        "nothing was written. A custom layer may be random outside training, or have a "
        "setting that its `get_config` leaves out."
    )


@contextlib.contextmanager
def _without_respelling_notes() -> Iterator[None]:
    def is_wanted(record: logging.LogRecord) -> bool:
        return "parameter name" not in str(record.msg)

    logging.getLogger("absl").addFilter(is_wanted)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_wanted)
