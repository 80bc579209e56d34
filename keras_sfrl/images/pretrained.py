"""Loads a pretrained backbone, as an encoder from pixels to vectors."""

import contextlib
import copy
import json
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from keras_sfrl._types import Tensor
from keras_sfrl.classifier.model import load_model
from keras_sfrl.encoders import from_backbone
from keras_sfrl.frames.cells import warn

DEFAULT_BACKBONE = "hf://facebook/dinov2-small"
DEFAULT_SIDE = 112
OWN_BACKBONE = "a Keras model"  # What a file's settings say in its place.
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_PREPROCESSING_FILE = "preprocessor_config.json"


def load_backbone(source: Any, side: int | None) -> keras.Model:
    """Frozen. `source` is a KerasHub preset, a Keras model, or a `.keras` file."""
    if source == OWN_BACKBONE:
        raise ValueError(
            "The file holds only the fine-tuned backbone: give `backbone`."
        )
    if isinstance(source, keras.Model):
        backbone, scaling = copy.deepcopy(source), None
    elif Path(source).suffix == ".keras":
        backbone, scaling = load_model(source), None
    else:
        backbone = _from_preset(os.fspath(source), side)
        scaling = _scaling(os.fspath(source))
    images, *others = tree.flatten(backbone.inputs)
    if others or len(images.shape) != 4 or len(backbone.outputs) != 1:
        raise ValueError(
            "The backbone must take images alone, and have one output. "
            f"Received: one from {backbone.inputs} to {backbone.outputs}"
        )
    side = side or images.shape[1] or DEFAULT_SIDE
    if not {*images.shape[1:3]} <= {None, side}:
        raise ValueError(
            f"The backbone takes images of {images.shape[1:3]} pixels, and gets "
            f"squares of image_size={side}."
        )
    pooled = keras.Model(images, _pooled(backbone.outputs[0]))
    encoder = from_backbone(pooled, (side, side, 3), preprocessing=scaling, adapter=())
    encoder.name = "backbone"  # It stands beside the network's own "encoder".
    return encoder


def _pooled(output: Tensor) -> Tensor:
    """Of tokens, the first beside the mean of the others."""
    if output.ndim != 3:
        return output
    parts = [(0, output.shape[1] - 1), (1, 0)]
    return layers.concatenate(
        [layers.GlobalAveragePooling1D()(layers.Cropping1D(p)(output)) for p in parts]
    )


def import_hub() -> ModuleType:
    try:
        import keras_hub
    except ImportError as error:
        raise ValueError(
            'A pretrained backbone needs KerasHub: run `pip install ".[hub]"` where '
            "keras-sfrl's source is. To train without one, give `backbone=None` "
            f"(--backbone none). Cause: {error}"
        ) from error
    return keras_hub


def _from_preset(preset: str, side: int | None) -> keras.Model:
    is_path = "://" not in preset and Path(preset).name != preset
    if is_path and not Path(preset).is_dir():
        raise FileNotFoundError(f"There is no folder {preset} to load a backbone from.")
    backbones = import_hub().models.Backbone
    shape = (side or DEFAULT_SIDE,) * 2 + (3,)
    try:
        try:
            backbone = backbones.from_preset(preset, image_shape=shape, dtype="float32")
        except ValueError:
            if side is not None:
                raise
            backbone = backbones.from_preset(preset, dtype="float32")  # Its own size.
    except Exception as error:  # Each hub's client has errors of its own.
        raise ValueError(
            f"Cannot load the backbone {preset}. Its first use needs the network. "
            "Without one, copy its files to a folder, and give that as `backbone` "
            f"(--backbone). Cause: {str(error).strip()[:300]}"
        ) from error
    return keras.models.clone_model(
        keras.Model(backbone.input, backbone.output), clone_function=_with_fixed_places
    )


def _with_fixed_places(layer: keras.Layer) -> keras.Layer:
    """DINOv2 resizes its positions as it is saved and loaded, and so would change."""
    if not hasattr(layer, "interpolated_position_embeddings"):
        return layer
    sizes = {"position_embedding_shape": layer.image_shape}
    fixed = type(layer).from_config(layer.get_config() | sizes)
    fixed.build(layer.input.shape)
    for new, old in zip(fixed.weights, layer.weights, strict=True):
        is_positions = old is layer.position_embeddings
        new.assign(layer.interpolated_position_embeddings if is_positions else old)
    return fixed


def _scaling(preset: str) -> keras.Layer:
    """The one that it was trained behind."""
    try:
        converter = import_hub().layers.ImageConverter.from_preset(preset)
    except (ValueError, FileNotFoundError):
        converter = None
    if converter is not None:
        scale, offset = converter.scale, converter.offset
        return layers.Rescaling(scale or 1.0, offset or 0.0, dtype="float32")
    normalization = _normalization(preset)
    mean, deviation = (np.array(normalization[key]) for key in _IMAGENET)
    scale, offset = (1 / 255 / deviation).tolist(), (-mean / deviation).tolist()
    return layers.Rescaling(scale, offset, dtype="float32")


def _normalization(preset: str) -> dict[str, Any]:
    """KerasHub does not read it from a model of Transformers."""
    path = Path(preset, _PREPROCESSING_FILE)
    if preset.startswith("hf://"):
        from huggingface_hub import errors, hf_hub_download

        with contextlib.suppress(errors.RemoteEntryNotFoundError):
            path = Path(hf_hub_download(preset.removeprefix("hf://"), path.name))
    found = json.loads(path.read_bytes()) if path.exists() else {}
    if _IMAGENET.keys() <= found.keys():
        return found
    warn(f"{preset} does not say how to scale pixels, so they are as for ImageNet.")
    return _IMAGENET
