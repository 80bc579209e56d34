"""SimCLR's views of images.

Crop, flip and blur are linear along each axis, and every change of color is linear in
a pixel. So a view takes three small matrix products, whatever is switched on, with no
gather and no branch.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_sfrl import checks
from keras_sfrl._types import Tensor
from keras_sfrl.streams.pixels import ReadsPixels, ValueRange, checked_range

_TO_YIQ = np.array(
    [[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]]
)


def _in_rgb(yiq_matrix: list) -> np.ndarray:
    return (np.linalg.inv(_TO_YIQ) @ yiq_matrix @ _TO_YIQ).astype("float32")


_GRAY = _in_rgb([[1, 0, 0], [0, 0, 0], [0, 0, 0]])
_CHROMA = _in_rgb([[0, 0, 0], [0, 1, 0], [0, 0, 1]])
_TURNED_CHROMA = _in_rgb([[0, 0, 0], [0, 0, 1], [0, -1, 0]])
_DRAWS = (
    *("area", "aspect", "top", "left", "flip", "blur", "sigma"),
    *("jitter", "brightness", "contrast", "saturation", "hue", "gray"),
)
_SHARES = (
    "flip",
    "jitter",
    "brightness",
    "contrast",
    "saturation",
    "hue",
    "gray",
    "blur",
)
_GENTLEST_CROP = 0.7
_SPANS = ("crop_area", "crop_aspect", "blur_sigma")


@keras.saving.register_keras_serializable(package="keras_sfrl")
class ImageAugmenter(ReadsPixels):
    """Random resized crop, flip, color jitter, gray and blur, each drawn per image.

    It takes gray or RGB images of shape (batch, height, width, channels), as uint8 or
    floats. Views are floats of the same shape and range. Outside training it returns
    its input. Switch off whatever would change an image's class.

    Args:
        crop_area: the least and the most of the image that a crop keeps. None is off.
        crop_aspect: the range of a crop's width over its height, relative to the
            image's own.
        flip: the chance of a mirror image, left to right.
        jitter: the chance that the next four apply.
        brightness, contrast, saturation: each is multiplied by 1 ± up to this much.
        hue: colors turn by up to this share of the color wheel, either way.
        gray: the chance of losing all color.
        blur: the chance of a Gaussian blur.
        blur_sigma: its range, in pixels. The kernel spans a tenth of each side.
        value_range: the values of black and white, which colors are clipped to. None
            means 0 and 255 for uint8, and for floats the batch's own extremes, with 0
            among them. `fit` checks a given one against the images.
        seed: fixes the draws outside `fit`. Inside it, the model's seed does.
    """

    def __init__(
        self,
        *,
        crop_area: tuple[float, float] | None = (0.08, 1.0),
        crop_aspect: tuple[float, float] = (3 / 4, 4 / 3),
        flip: float = 0.5,
        jitter: float = 0.8,
        brightness: float = 0.4,
        contrast: float = 0.4,
        saturation: float = 0.4,
        hue: float = 0.1,
        gray: float = 0.2,
        blur: float = 0.5,
        blur_sigma: tuple[float, float] = (0.1, 2.0),
        value_range: ValueRange | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["dtype"] = "float32"  # Half precision cannot tell pixels' places apart.
        super().__init__(**kwargs)
        self.crop_area = (
            None if crop_area is None else checks.span("crop_area", crop_area, 1)
        )
        self.crop_aspect = checks.span("crop_aspect", crop_aspect)
        self.flip = checks.share("flip", flip)
        self.jitter = checks.share("jitter", jitter)
        self.brightness = checks.share("brightness", brightness)
        self.contrast = checks.share("contrast", contrast)
        self.saturation = checks.share("saturation", saturation)
        self.hue = checks.share("hue", hue)
        self.gray = checks.share("gray", gray)
        self.blur = checks.share("blur", blur)
        self.blur_sigma = checks.span("blur_sigma", blur_sigma)
        self.value_range = None if value_range is None else checked_range(value_range)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple) -> None:
        is_image = len(input_shape) == 4 and None not in input_shape[1:]
        if not is_image or (self._recolors and input_shape[3] not in (1, 3)):
            raise ValueError(
                "Images must have the shape (batch, height, width, channels), with a "
                "fixed size, and 1 or 3 channels unless `jitter` and `gray` are 0. "
                f"Received: {input_shape}"
            )

    @property
    def _recolors(self) -> bool:
        return bool(self.jitter or self.gray)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        draws = self._draws(images)
        areas = self.crop_area or (1.0, 1.0)
        views = self._resample(images, draws, areas, self.flip, self.blur)
        if self._recolors:
            views = self._recolor(views, draws, *self._black_and_white(images))
        return views

    def gently(self, images: Tensor) -> Tensor:
        """Mild crops, for labeled images. A flip or a color could change a label."""
        least, most = (max(a, _GENTLEST_CROP) for a in self.crop_area or (1.0, 1.0))
        return self._resample(
            images, self._draws(images), (least, most), flip=0, blur=0
        )

    def _draws(self, images: Tensor) -> dict[str, Tensor]:
        shape = ops.shape(images)[0], len(_DRAWS)
        uniform = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
        return {name: uniform[:, i, None, None] for i, name in enumerate(_DRAWS)}

    def _resample(
        self,
        images: Tensor,
        draws: dict[str, Tensor],
        areas: tuple[float, float],
        flip: float,
        blur: float,
    ) -> Tensor:
        _, height, width, _ = images.shape
        tall, wide = self._crop_sides(draws, areas)
        rows = _interpolation(height, draws["top"] * (1 - tall), tall)
        left, flips = draws["left"] * (1 - wide), draws["flip"] < flip
        columns = _interpolation(
            width, ops.where(flips, left + wide, left), ops.where(flips, -wide, wide)
        )
        if blur:
            sigma = _between(*self.blur_sigma, draws["sigma"])
            sigma = ops.where(draws["blur"] < blur, sigma, 1e-3)
            rows = ops.matmul(_blurring(height, sigma), rows)
            columns = ops.matmul(_blurring(width, sigma), columns)
        images = ops.einsum("bih,bhwc->biwc", rows, ops.cast(images, "float32"))
        return ops.einsum("bjw,biwc->bijc", columns, images)

    def _crop_sides(
        self, draws: dict[str, Tensor], areas: tuple[float, float]
    ) -> tuple[Tensor, Tensor]:
        """As shares of the image's. The aspect is drawn from those that fit."""
        area = _between(*areas, draws["area"])
        narrowest, widest = (
            ops.log(ops.minimum(ops.maximum(area, aspect), 1 / area))
            for aspect in self.crop_aspect
        )
        aspect = ops.exp(_between(narrowest, widest, draws["aspect"]))
        return ops.sqrt(area / aspect), ops.sqrt(area * aspect)

    def _black_and_white(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Never inside the batch's range, so a wrong one cannot wipe out an image."""
        is_bytes = keras.backend.standardize_dtype(images.dtype) == "uint8"
        if is_bytes and self.value_range is None:
            return 0.0, 255.0
        (black, white), images = self.value_range or (0, 0), ops.cast(images, "float32")
        return ops.minimum(ops.min(images), black), ops.maximum(ops.max(images), white)

    def _recolor(
        self, images: Tensor, draws: dict[str, Tensor], black: Tensor, white: Tensor
    ) -> Tensor:
        def change(name: str) -> Tensor:
            amount = getattr(self, name) * (2 * draws[name] - 1)
            return ops.where(draws["jitter"] < self.jitter, amount, 0.0)

        _, height, width, channels = images.shape
        pixels = ops.reshape(images, (-1, height * width, channels)) - black
        luma = _GRAY[0] if channels == 3 else 1.0
        mean = ops.mean(pixels, axis=1, keepdims=True)
        mean = ops.sum(ops.multiply(mean, luma), axis=2, keepdims=True)
        if channels == 3:
            angle = 2 * math.pi * change("hue")
            chroma = ops.multiply(ops.cos(angle), _CHROMA.T)
            chroma += ops.multiply(ops.sin(angle), _TURNED_CHROMA.T)
            vivid = ops.where(draws["gray"] < self.gray, 0.0, 1 + change("saturation"))
            pixels = ops.matmul(pixels, ops.add(_GRAY.T, vivid * chroma))
        pixels = mean + (pixels - mean) * (1 + change("contrast"))
        pixels = ops.clip(pixels * (1 + change("brightness")) + black, black, white)
        return ops.reshape(pixels, (-1, height, width, channels))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = *_SHARES, *_SPANS, "value_range", "seed"
        return super().get_config() | {name: getattr(self, name) for name in names}


def _between(low: Tensor, high: Tensor, draw: Tensor) -> Tensor:
    return low + (high - low) * draw


def _interpolation(size: int, start: Tensor, length: Tensor) -> Tensor:
    """For each image, the matrix that stretches a part of an axis to the whole."""
    places = ops.arange(size, dtype="float32")
    sources = start * size + length * (places[:, None] + 0.5) - 0.5
    return ops.relu(1 - ops.abs(ops.clip(sources, 0, size - 1) - places))


def _blurring(size: int, sigma: Tensor) -> Tensor:
    places = ops.arange(size, dtype="float32")
    distances = ops.abs(places[:, None] - places)
    # Cut at 4 sigma too: further tails are denormal numbers, on which a CPU crawls.
    reach = ops.minimum(4 * sigma, max(1, size // 20))
    weights = ops.exp(-0.5 * ops.square(ops.minimum(distances, reach) / sigma))
    weights = ops.where(distances <= reach, weights, 0.0)
    return weights / ops.sum(weights, axis=2, keepdims=True)
