"""Made-up images, in memory and on disk."""

import numpy as np
from PIL import Image


def squares(count, seed=0, shape=(12, 10, 3)):
    """Noise, with a bright top half in class 0 and a bright bottom half in class 1."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    is_bright = (np.arange(shape[0]) >= shape[0] / 2) == y[:, None]
    x = rng.integers(100, size=(count, *shape)) + 150 * is_bright[:, :, None, None]
    return x.astype("uint8"), y


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(path, **options)


def numbered(number, shape=(8, 8, 3)):
    """An image that stays recognizable by its one value."""
    return np.full(shape, number, "uint8")


def numbers_in(dataset):
    batches = (b[0] if isinstance(b, tuple) else b for b in dataset.as_numpy_iterator())
    return [int(image[0, 0, 0]) for batch in batches for image in batch]
