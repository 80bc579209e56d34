"""From images to what a network takes: a frozen backbone's vectors, or pixels."""

import base64
import dataclasses
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from keras import ops
from PIL import Image

from keras_sfrl._types import Matrix
from keras_sfrl.auditing.subject import Shown
from keras_sfrl.classifier.examples import Examples, Reader
from keras_sfrl.export.arrays import signature_of_files
from keras_sfrl.export.servable import DEFAULT_SIGNATURE, SAMPLE_ROWS, Signature
from keras_sfrl.frames import columns
from keras_sfrl.images.embedding import FrozenBackbone
from keras_sfrl.images.folders import FILE, read_images
from keras_sfrl.images.photos import Photos, PixelFile
from keras_sfrl.streams.sources import Selection
from keras_sfrl.vectors.encoding import VectorEncoding

_SIDE_FOR_PEERS, _SIDE_SHOWN = 16, 224


class _OfFolder(Examples):
    """The user has not chosen their order, so values must come by name."""

    def _in_order(self, given: Any, argument: str) -> Any:
        names = self.table.index
        is_named = isinstance(given, pd.Series | pd.DataFrame) and given.index.is_unique
        if not is_named or not given.index.isin(names).all():
            raise ValueError(
                f"A folder has no order for `{argument}` to follow. Index it by paths "
                f"such as {names[0]!r}, or give `read_images(folder, table)` or a list "
                "of paths in place of the folder."
            )
        return given.astype(object).reindex(names)


def image_examples(X: Any) -> Examples:
    if isinstance(X, str | os.PathLike):
        if Path(X).is_file():
            raise ValueError(f"{X} is a file. Give a folder, or a list of files.")
        listing = read_images(X)
        return _OfFolder(Photos.of(listing[FILE]), listing)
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
        return {DEFAULT_SIGNATURE: signature}, Photos([*sample], are_made_up=True)

    def shown(self, inputs: Photos) -> list[Shown]:
        batches = inputs.batches(_SIDE_SHOWN, self.bit_depth)
        return [Shown(image=_data_url(image)) for batch in batches for image in batch]


def _data_url(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


@dataclasses.dataclass
class EmbeddingReader(ImageReader):
    backbone: FrozenBackbone
    cache: bool
    verbose: int

    def matrix(self, inputs: Photos) -> Matrix:
        return Selection(self._embedded(inputs)["vector"])

    def marks(self, inputs: Photos, matrix: Matrix) -> Matrix:
        """A vector's last digits depend on the machine, and the pixels' do not."""
        return self._embedded(inputs)["print"].copy().view("uint16").reshape(-1, 4)

    def _embedded(self, photos: Photos) -> np.ndarray:
        photos.require_visible(self.bit_depth)
        cache = self.cache and not photos.are_made_up
        return self.backbone.embed(photos, self.bit_depth, cache, self.verbose)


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
