"""Gives a SavedModel's inputs their own names, whatever those hold.

TensorFlow traces only under names that suit both a graph and Python, so `owns home`
fails and `hours-per-week` is respelled. Inputs are traced under numbers, and renamed
in the file.
"""

import itertools
import keyword
from collections.abc import Iterable
from pathlib import Path

from tensorflow.core.protobuf import saved_model_pb2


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
    file = folder / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    (graph,) = saved.meta_graphs
    objects = graph.object_graph_def
    for signature, names in signatures.items():
        traced, keywords = traced_names(names, signature), python_keywords(names)
        function = next(
            node.bare_concrete_function
            for node in objects.nodes
            if node.bare_concrete_function.argument_keywords == [*traced.values()]
        )
        function.argument_keywords[:] = traced
        function.ClearField("function_spec")
        layout = objects.concrete_functions[function.concrete_function_name]
        specs = layout.canonicalized_input_signature.tuple_value.values[1].dict_value
        inputs = graph.signature_def[signature].inputs
        for name, old in traced.items():
            specs.fields[old].tensor_spec_value.name = keywords[name]
            for entries, new in (inputs, name), (specs.fields, keywords[name]):
                entries[new].CopyFrom(entries[old])
                del entries[old]
    file.write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It is of the file as it was.


def _as_parameter(name: str) -> str:
    """As TensorFlow respells a keyword."""
    spelling = "".join(letter if letter.isalnum() else "_" for letter in name)
    return spelling if spelling[:1].isalpha() else f"arg_{spelling}"
