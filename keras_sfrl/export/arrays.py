"""The export of a model that takes arrays: as in training, and images as files too."""

import functools
import io
import json
from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import ops, tree
from PIL import Image

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.export import image_bytes
from keras_sfrl.export.servable import (
    DEFAULT_SIGNATURE,
    SAMPLE_ROWS,
    Parts,
    Servable,
    Signature,
    inference_network,
    servable_classes,
)
from keras_sfrl.streams.origin import are_indexes, checked_classes
from keras_sfrl.streams.pixels import ValueRange

ENCODED_SIGNATURE, ENCODED_INPUT = "encoded_images", "image_bytes"


def array_servable(
    model: keras.Model, parts: Parts, classes: Sequence | None
) -> Servable:
    inputs, encoder, head, value_range, settings = parts
    names, rng = _names(inputs), np.random.default_rng(0)
    sample = {
        name: _made_up(part, value_range or (0, 1), rng)
        for name, part in zip(names, tree.flatten(inputs), strict=True)
    }
    notes = dict.fromkeys(names, "as in training")
    signatures = {}
    if value_range and _is_image(inputs):
        (name,), notes = names, {}
        pixels = rng.integers(256, size=sample[name].shape, dtype="uint8")
        sample[name] = np.asarray(
            image_bytes.rescaled(pixels, value_range, inputs.dtype)
        )
        notes[name] = "pixels, from {:g} for black to {:g}".format(*value_range)
        signatures[ENCODED_SIGNATURE] = signature_of_files(
            pixels, value_range, inputs.dtype, model.origin.bit_depth
        )
    # Through JSON, to shed Keras's own kinds of dict and list, which do not pickle.
    layout = json.loads(json.dumps(tree.pack_sequence_as(inputs, names)))
    default = Signature(sample, functools.partial(_laid_out, layout), notes)

    x = tree.map_structure(ops.convert_to_tensor, _laid_out(layout, sample))
    # Said outright, or a layer whose default is True would pass that on to all others.
    probabilities, expected_embedding = (
        ops.convert_to_numpy(ops.cast(network(x, training=False), "float32"))
        for network in (model, encoder)
    )
    labels = _labels(model, classes, probabilities.shape[1])
    embedding = encoder(inputs, training=False)
    return Servable(
        inference_network(inputs, head(embedding), embedding),
        {DEFAULT_SIGNATURE: default, **signatures},
        labels,
        {
            "probabilities": probabilities,
            "label": labels[probabilities.argmax(axis=1)],
            "embedding": expected_embedding,
        },
        settings,
        digest=model.digest(),
    )


def _names(inputs: Nested) -> list[str]:
    """A dict's keys. Otherwise `inputs`, or `inputs_0`, `inputs_1` and so on."""
    start = () if isinstance(inputs, Mapping) else ("inputs",)
    paths = (path for path, _ in tree.flatten_with_path(inputs))
    return ["_".join(map(str, (*start, *path))) for path in paths]


def _laid_out(layout: Nested, inputs: dict[str, Tensor]) -> Nested:
    return tree.map_structure(inputs.__getitem__, layout)


def _made_up(
    part: keras.KerasTensor, span: ValueRange, rng: np.random.Generator
) -> np.ndarray:
    values = rng.uniform(*span, (SAMPLE_ROWS, *(n or 8 for n in part.shape[1:])))
    return (values if "float" in part.dtype else values.round()).astype(part.dtype)


def _labels(model: keras.Model, classes: Sequence | None, count: int) -> np.ndarray:
    if classes is None:
        is_named = not are_indexes(model.origin.classes)
        return servable_classes(model.classes if is_named else range(count))
    if not are_indexes(names := checked_classes(classes, count)) and not are_indexes(
        model.origin.classes
    ):
        model.origin.require_classes(names, "`classes` is")
    return servable_classes(classes)


def _is_image(inputs: Nested) -> bool:
    shape: tuple = getattr(inputs, "shape", ())
    return len(shape) == 4 and None not in shape[1:] and shape[3] in (1, 3)


def signature_of_files(
    sample: np.ndarray, value_range: ValueRange, dtype: str, bit_depth: int | None
) -> Signature:
    """Takes image files' bytes, for a network that takes images like `sample`."""
    return Signature(
        {ENCODED_INPUT: np.array([*map(_as_png, sample)], object)},
        functools.partial(_decode, sample.shape[1:], value_range, dtype, bit_depth),
        {ENCODED_INPUT: "JPEG or PNG files, of any size"},
    )


def _as_png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(
        file, "PNG"
    )
    return file.getvalue()


def _decode(
    shape: tuple,
    value_range: ValueRange,
    dtype: str,
    bit_depth: int | None,
    inputs: dict[str, Tensor],
) -> Tensor:
    pixels = image_bytes.decoded_batch(inputs[ENCODED_INPUT], shape, bit_depth)
    return image_bytes.rescaled(pixels, value_range, dtype)
