"""Hands a model to a process that runs Keras on TensorFlow, and sees no GPU.

Keras cannot export from PyTorch, and its export from JAX or TensorFlow may run only on
the kind of device that made it. The pickle is made and read here, in a private folder.
"""

import dataclasses
import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import cloudpickle
import keras

from keras_sfrl.backends.keras_internals import layers_of
from keras_sfrl.export.saved_model import ExportError, write_checked
from keras_sfrl.export.servable import Servable

_NETWORK, _REST, _ERROR = "network.keras", "servable.pickle", "error.pickle"


def write_on_tensorflow(servable: Servable, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        parcel = Path(name)
        servable.network.save(parcel / _NETWORK)
        rest = dataclasses.replace(servable, network=None)
        contents = rest, _custom_objects(servable.network), folder
        (parcel / _REST).write_bytes(cloudpickle.dumps(contents))
        settings = {
            "KERAS_BACKEND": "tensorflow",
            "CUDA_VISIBLE_DEVICES": "-1",  # Windows takes an empty value for none set.
            "PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path),
        }
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, parcel],
            env=os.environ | settings,
            capture_output=True,
            errors="replace",
        )
        if (parcel / _ERROR).exists():
            raise cloudpickle.loads((parcel / _ERROR).read_bytes())
        if done.returncode:
            raise ExportError(f"The exporting process failed: {done.stderr[-1000:]}")


def _custom_objects(network: keras.Model) -> dict[str, Any]:
    """The user's own layers, and the functions and objects that layers are set with.

    They travel as code, because they may be defined in a script or a notebook.
    """
    found: dict[str, Any] = {}
    custom: Any
    for layer in layers_of(network):
        for part in layer, *vars(layer).values():
            if inspect.isfunction(part) and not hasattr(part, "__wrapped__"):
                custom = part
            elif hasattr(type(part), "get_config"):
                custom = type(part)
            else:
                continue
            if custom.__module__.split(".")[0] != "keras":
                found[keras.saving.get_registered_name(custom)] = custom
                found[custom.__name__] = custom
    return found


def _receive(parcel: Path) -> None:
    try:
        rest, custom_objects, folder = cloudpickle.loads((parcel / _REST).read_bytes())
        network = keras.saving.load_model(
            parcel / _NETWORK, custom_objects, compile=False, safe_mode=False
        )
        write_checked(dataclasses.replace(rest, network=network), folder)
    except ExportError as error:
        (parcel / _ERROR).write_bytes(cloudpickle.dumps(error))
    except Exception as error:
        message = (
            "The model did not run on TensorFlow, which writes the export. A custom "
            "layer must be written in `keras.ops` and be rebuilt by its `get_config`, "
            f"and a `Lambda` must wrap a named function. Cause: {str(error)[-800:]}"
        )
        (parcel / _ERROR).write_bytes(cloudpickle.dumps(ExportError(message)))


if __name__ == "__main__":
    _receive(Path(sys.argv[1]))
