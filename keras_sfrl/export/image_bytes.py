"""From an image file's bytes to a model's pixels, in pipelines and exports alike.

Only TensorFlow's own operations may be used here, since TensorFlow Serving has no
Python. The pixels are those that `datasets.image_files.decode` gets from Pillow.
"""

import functools

import tensorflow as tf

from keras_sfrl._types import Tensor

Size = tuple[int, int]
_LUMA = (19595, 38470, 7471)  # ITU-R 601, in 65,536ths.
_JPEG_FRACTIONS = (1, 2, 4, 8)
# In bytes from the start.
_PNG_BIT_DEPTH, _PNG_COLOR_TYPE, _METADATA_REACH = 24, 25, 2**17
_ORIENTATION_TAG, _ENTRY_BYTES = 0x0112, 12


def smallest_draft(size: Size) -> int:
    """A large JPEG decodes far faster at a fraction of its sides, down to this."""
    return 2 * max(size)


def resized(image: Tensor, size: Size) -> Tensor:
    """The largest central part that has the shape of `size`, scaled to it."""
    shape = tf.shape(image)[:2]
    zoom = tf.reduce_min(shape / size)
    kept = tf.maximum(tf.cast(tf.round(zoom * size), "int32"), 1)
    image = tf.image.resize_with_crop_or_pad(image, kept[0], kept[1])
    return tf.saturate_cast(
        tf.round(tf.image.resize(image, size, antialias=True)), "uint8"
    )


def rescaled(pixels: Tensor, value_range: tuple[float, float], dtype: str) -> Tensor:
    black, white = value_range
    values = tf.cast(pixels, "float32") * ((white - black) / 255) + black
    return tf.cast(values if "float" in dtype else tf.round(values), dtype)


def decoded_batch(
    files: Tensor, shape: tuple[int, int, int], bit_depth: int | None = None
) -> Tensor:
    size, channels = shape[:2], shape[2]
    batch = tf.map_fn(
        lambda file: resized(decoded(file, size, channels, bit_depth), size),
        files,
        fn_output_signature=tf.TensorSpec(shape, "uint8"),
    )
    return tf.reshape(batch, (-1, *shape))  # Also of no files.


def decoded(
    file: Tensor, size: Size, channels: int, bit_depth: int | None = None
) -> Tensor:
    """As a viewer would show it: upright, and white where it is transparent."""

    def plain() -> Tensor:
        return tf.cond(
            tf.io.is_jpeg(file), lambda: _jpeg(file, size), lambda: _on_white(file)
        )

    def shallow() -> Tensor:
        steps = tf.cast(tf.io.decode_png(file, 3, "uint16"), "int32") // 2 ** (
            (bit_depth or 16) - 8
        )
        return tf.saturate_cast(steps, "uint8")

    image = tf.cond(is_deep_png(file), shallow, plain) if bit_depth else plain()
    if channels == 1:
        luma = tf.reduce_sum(tf.cast(image, "int32") * _LUMA, axis=2, keepdims=True)
        image = tf.cast((luma + 2**15) // 2**16, "uint8")
    return tf.ensure_shape(_upright(image, file), (None, None, channels))


def is_deep_png(file: Tensor) -> Tensor:
    header = tf.io.decode_raw(file, "uint8", fixed_length=_PNG_BIT_DEPTH + 1)
    return tf.reduce_all(header[:4] == list(b"\x89PNG")) & (header[-1] == 16)


def _jpeg(file: Tensor, size: Size) -> Tensor:
    spare = tf.reduce_min(tf.io.extract_jpeg_shape(file)[:2]) // smallest_draft(size)
    decode = functools.partial(
        tf.io.decode_jpeg, file, 3, dct_method="INTEGER_ACCURATE"
    )
    return tf.switch_case(
        tf.reduce_sum(tf.cast(spare >= _JPEG_FRACTIONS[1:], "int32")),
        [functools.partial(decode, ratio=ratio) for ratio in _JPEG_FRACTIONS],
    )


def _on_white(file: Tensor) -> Tensor:
    def png() -> Tensor:
        image = tf.cast(tf.io.decode_png(file, 4), "int32")
        ink = (255 - image[..., :3]) * image[..., 3:]
        return tf.cast(255 - (ink + 127) // 255, "uint8")

    # Asked for an alpha that a PNG of under 8 bits lacks, TensorFlow makes it clear.
    header = tf.io.decode_raw(file, "uint8", fixed_length=_PNG_COLOR_TYPE + 1)
    has_alpha = (header[_PNG_COLOR_TYPE] >= 4) | (tf.size(_split(file, b"tRNS")) > 1)
    return tf.cond(
        tf.reduce_all(header[:4] == list(b"\x89PNG")) & has_alpha,
        png,
        lambda: tf.io.decode_image(file, 3, expand_animations=False),
    )


def _split(file: Tensor, marker: Tensor) -> Tensor:
    """The start of a file, in two parts if it holds the marker."""
    start = tf.strings.substr(file, 0, _METADATA_REACH)
    return tf.raw_ops.StringSplitV2(input=start[None], sep=marker, maxsplit=1).values


def _upright(image: Tensor, file: Tensor) -> Tensor:
    def turned() -> Tensor:
        # EXIF counts 1 to 4 as plain, mirrored, half turned and upside down, and 5
        # to 8 as the same, once rows and columns are swapped.
        place = tf.clip_by_value(_orientation(parts[1]) - 1, 0, 7)
        swapped = tf.cond(
            place < 4, lambda: image, lambda: tf.transpose(image, (1, 0, 2))
        )
        flips = tf.gather([[0, 0], [0, 1], [1, 1], [1, 0]], place % 4)
        return tf.reverse(swapped, tf.where(flips > 0)[:, 0])

    parts = _split(file, tf.where(tf.io.is_jpeg(file), b"Exif\0\0", b"eXIf"))
    return tf.cond(tf.size(parts) > 1, turned, lambda: image)


def _orientation(exif: Tensor) -> Tensor:
    """The tag's value in the first directory of a TIFF structure, or 0."""
    data = tf.cast(tf.io.decode_raw(exif, "uint8", fixed_length=2**16), "int32")
    is_little_endian = data[0] == ord("I")

    def short(at: Tensor) -> Tensor:
        first, second = (tf.gather(data, (at + step) % 2**16) for step in (0, 1))
        return tf.where(is_little_endian, first + 256 * second, 256 * first + second)

    directory = short(tf.where(is_little_endian, 4, 6))
    entries = directory + 2 + _ENTRY_BYTES * tf.range(short(directory))
    values = tf.where(short(entries) == _ORIENTATION_TAG, short(entries + 8), 0)
    value = tf.reduce_max(tf.concat([values, [0]], 0))
    return tf.where((short(2) == 42) & (value <= 8), value, 0)
