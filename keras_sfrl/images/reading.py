"""From images to what a network takes: a frozen backbone's vectors, or pixels."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from keras_sfrl._types import Matrix
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.export.arrays import signature_of_files
from keras_sfrl.export.servable import DEFAULT_SIGNATURE, SAMPLE_ROWS, Signature
from keras_sfrl.frames import columns
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.folders import FILE, read_images
from keras_sfrl.images.photos import Photos, PixelFile
from keras_sfrl.streams.sources import Selection
from keras_sfrl.vectors.encoding import VectorEncoding

_SIDE_FOR_PEERS = 16


def image_examples(X: Any) -> Examples:
    if isinstance(X, str | os.PathLike):
        if Path(X).is_file():
            raise ValueError(f"{X} is a file. Give a folder, or a list of files.")
        X = read_images(X)
    if isinstance(X, pd.Series):
        return Examples(Photos.of(X), pd.DataFrame(index=X.index))
    if not hasattr(X, "columns"):
        return Examples.bare(Photos.of(X))
    table = columns.as_frame(X, "X")
    paths = columns.column(table, FILE, "to take the images' paths from")
    return Examples(Photos.of(paths), table, isinstance(X, pd.DataFrame))


@dataclasses.dataclass
class ImageReader(Reader):
    side: int
    bit_depth: int | None

    def signatures(self) -> tuple[dict[str, Signature], Photos]:
        shape = SAMPLE_ROWS, self.side, self.side, 3
        sample = np.random.default_rng(0).integers(256, size=shape, dtype="uint8")
        signature = signature_of_files(sample, (0, 255), "float32", self.bit_depth)
        return {DEFAULT_SIGNATURE: signature}, Photos.of(sample)


@dataclasses.dataclass
class EmbeddingReader(ImageReader):
    backbone: FrozenBackbone
    cache: bool
    verbose: int

    def signatures(self) -> tuple[dict[str, Signature], Photos]:
        self.cache = False  # The export is checked against the backbone itself.
        return super().signatures()

    def matrix(self, inputs: Photos) -> Matrix:
        return Selection(self._embedded(inputs)["vector"])

    def marks(self, inputs: Photos, matrix: Matrix) -> Matrix:
        """A vector's last digits depend on the machine, and the pixels' do not."""
        return self._embedded(inputs)["print"].copy().view("uint16").reshape(-1, 4)

    def _embedded(self, photos: Photos) -> np.ndarray:
        photos.require_visible(self.bit_depth)
        return self.backbone.embed(photos, self.bit_depth, self.cache, self.verbose)


@dataclasses.dataclass
class PixelReader(ImageReader):
    """
    Attributes:
        start: the backbone that is to be fine-tuned, and the `standard` of its vectors.
    """

    start: FrozenBackbone | None = None
    standard: VectorEncoding | None = None

    def matrix(self, inputs: Photos) -> Matrix:
        inputs.require_visible(self.bit_depth)
        return Selection(PixelFile(inputs, self.side, self.bit_depth))

    def _features(self, batch: np.ndarray) -> np.ndarray:
        if self.start is None:
            step = -(-self.side // _SIDE_FOR_PEERS)
            return batch[:, ::step, ::step].reshape(len(batch), -1) / 64 - 2
        vectors = self.start.vectors(batch)
        return (
            ops.convert_to_numpy(self.standard(vectors)) if self.standard else vectors
        )
