"""`export`, for Keras models that are an encoder and a head."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import keras

from keras_sfrl.export.servable import Parts, Servable
from keras_sfrl.streams.origin import Origin


class Exports(keras.Model):
    """It imports what exports only when asked to, as that needs TensorFlow."""

    origin: Origin

    @property
    def classes(self) -> list | None:
        """Their names by index, if the model was trained on named classes."""
        return list(self.origin.classes) or None

    def inference_parts(self) -> Parts:
        raise NotImplementedError

    def digest(self) -> str:
        """Differs between any two models that may decide differently."""
        parts, digest = self.inference_parts(), hashlib.sha256()
        for weight in (*parts.encoder.weights, *parts.head.weights):
            digest.update(keras.ops.convert_to_numpy(weight).tobytes())
        return digest.hexdigest()[:16]

    def servable(self, classes: Sequence | None = None) -> Servable:
        from keras_sfrl.export.arrays import array_servable

        return array_servable(self, self.inference_parts(), classes)

    def export(
        self,
        filepath: str | os.PathLike,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        *,
        classes: Sequence | None = None,
        overwrite: bool = False,
        **others: Any,
    ) -> None:
        """Writes a SavedModel from any back end, and checks it against this model.

        Its signatures return `probabilities`, `label` and `embedding`. With another
        `format`, or any of Keras's other arguments, this is Keras's own export.

        Args:
            filepath: a new or empty folder.
            classes: their names by index, if the model does not know them. Without
                any, or with `range(n)`, `label` is the index.
            overwrite: replaces an earlier export there.
        """
        if format != "tf_saved_model" or others:
            super().export(filepath, format, verbose, **others)
            return
        from keras_sfrl.export.folders import export

        export(self.servable(classes), filepath, overwrite)
        if verbose is not False:
            print(f"Wrote {filepath}")
