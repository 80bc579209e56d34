"""The bundled Adult table, and pipelines of images from TFDS or a folder."""

from typing import TYPE_CHECKING

from keras_sfrl import _lazy

if TYPE_CHECKING:
    from keras_sfrl.datasets.adult import load_adult
    from keras_sfrl.datasets.folder import from_folder, read_folder
    from keras_sfrl.datasets.pipelines import ImageData
    from keras_sfrl.datasets.tfds import from_tfds

__all__ = ["ImageData", "from_folder", "from_tfds", "load_adult", "read_folder"]

__getattr__ = _lazy.loader(
    __name__,
    {
        "ImageData": "pipelines",
        "from_folder": "folder",
        "from_tfds": "tfds",
        "load_adult": "adult",
        "read_folder": "folder",
    },
)


def __dir__() -> list[str]:
    return __all__
