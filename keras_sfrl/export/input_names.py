"""Gives a SavedModel's inputs their own names, whatever those hold.

TensorFlow traces only under names that suit both a graph and Python, so `owns home`
fails and `hours-per-week` is respelled. Inputs are traced under numbers, and renamed
in the file.
"""

import itertools
import keyword
from collections.abc import Iterable
from pathlib import Path

from keras_sfrl.backends import keras_internals


def python_keywords(names: Iterable[str]) -> dict[str, str]:
    """The keyword that Python calls each input by: its name, where that can be."""
    keywords, taken = {}, {"self", *keyword.kwlist}

    def is_usable(name: str) -> bool:
        spelling = _as_parameter(name)
        return name != "" and spelling.isidentifier() and spelling not in taken

    for place, name in enumerate(names):
        choices = itertools.chain(
            [name], map("input_{}".format, itertools.count(place))
        )
        keywords[name] = next(filter(is_usable, choices))
        taken.add(_as_parameter(keywords[name]))
    return keywords


def traced_names(names: Iterable[str], signature: str) -> dict[str, str]:
    """Numbered in the order in which `tf.saved_model.load` will pass the inputs."""
    keywords = python_keywords(names)
    ordered = sorted(keywords, key=lambda name: _as_parameter(keywords[name]))
    return {name: f"{signature}_{place:06}" for place, name in enumerate(ordered)}


def rename_inputs(folder: Path, signatures: dict[str, list[str]]) -> None:
    """From their `traced_names`, for TensorFlow Serving and for Python."""
    file, renamed = folder / "saved_model.pb", {}
    for signature, names in signatures.items():
        traced, keywords = traced_names(names, signature), python_keywords(names)
        renamed[signature] = {old: (new, keywords[new]) for new, old in traced.items()}
    file.write_bytes(keras_internals.rename_inputs(file.read_bytes(), renamed))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It is of the file as it was.


def _as_parameter(name: str) -> str:
    """As TensorFlow respells a keyword."""
    spelling = "".join(letter if letter.isalnum() else "_" for letter in name)
    return spelling if spelling[:1].isalpha() else f"arg_{spelling}"
