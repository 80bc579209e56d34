"""Everything that the package takes from outside Keras's or TensorFlow's public API."""

import contextlib
import functools
import threading
from collections import UserList
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import keras
import wrapt
from keras import ops, tree
from keras.src.trainers.compile_utils import MetricsList
from keras.src.trainers.data_adapters import (
    get_data_adapter,
    is_tf_dataset,
)
from keras.src.trainers.data_adapters.data_adapter import DataAdapter

from keras_sfrl._types import Nested

__all__ = ["MetricsList", "get_data_adapter", "is_tf_dataset"]


class RepairedTrainer(keras.Model):
    """A model without two habits of Keras's trainers."""

    def _purge_model_variables(self, **groups: bool) -> None:
        """On JAX, a step that raised would leave all variables empty.

        Emptying them saves no memory, since the step reuses their buffers.
        """

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Under a TensorFlow strategy, it would use up a stream's first batch.

        It would also average that batch's shards, and fail if they differ in size.
        """
        if not self.built or keras.backend.backend() != "tensorflow":
            super()._maybe_symbolic_build(*args, **kwargs)


def mark_as_called(model: keras.Model) -> None:
    """Keras exports only a model that was called, and `fit` calls just its layers."""
    model._called = True


def start_at(model: keras.Model, epoch: int | None) -> None:
    """Lets a callback's `on_train_begin` set the `initial_epoch` of `fit`."""
    model._initial_epoch = epoch


def is_validation_of_fit(arguments: dict[str, Any]) -> bool:
    """Whether these keyword arguments of `evaluate` come from `fit`."""
    return bool(arguments.get("_use_cached_eval_dataset"))


class _ListOfThread(threading.local, UserList):
    def __getitem__(self, index: Any) -> Any:
        return self.data[index]


def losses_by_thread() -> dict[str, Any]:
    """Attributes with which a layer keeps each thread's `add_loss` terms apart."""
    return {"_losses": _ListOfThread()}


def layers_of(layer: keras.Layer) -> list[keras.Layer]:
    """Itself and all layers within it, however deep."""
    return layer._flatten_layers()


def samples_anew(source: Any) -> bool:
    """Whether a dataset takes or skips some of what it reshuffles."""

    def upstream(dataset: Any) -> Iterator:
        yield dataset
        for earlier in dataset._inputs():
            yield from upstream(earlier)

    return is_tf_dataset(source) and any(
        getattr(earlier, "_reshuffle_each_iteration", False)
        for step in upstream(source)
        if type(step).__name__.endswith(("TakeDataset", "SkipDataset"))
        for earlier in upstream(step)
    )


def rename_inputs(
    saved_model: bytes, signatures: dict[str, dict[str, tuple[str, str]]]
) -> bytes:
    """Edits a `saved_model.pb`, of whose layout TensorFlow documents only signatures.

    Args:
        signatures: for each of their inputs, by the name that it was traced under,
            its name for TensorFlow Serving and its keyword in Python.
    """
    from tensorflow.core.protobuf import saved_model_pb2

    saved = saved_model_pb2.SavedModel.FromString(saved_model)
    (graph,) = saved.meta_graphs
    objects = graph.object_graph_def
    for signature, names in signatures.items():
        function = next(
            node.bare_concrete_function
            for node in objects.nodes
            if node.bare_concrete_function.argument_keywords == list(names)
        )
        function.argument_keywords[:] = [name for name, _ in names.values()]
        function.ClearField("function_spec")
        layout = objects.concrete_functions[function.concrete_function_name]
        specs = layout.canonicalized_input_signature.tuple_value.values[1].dict_value
        inputs = graph.signature_def[signature].inputs
        for old, (name, keyword) in names.items():
            specs.fields[old].tensor_spec_value.name = keyword
            for entries, new in (inputs, name), (specs.fields, keyword):
                entries[new].CopyFrom(entries[old])
                del entries[old]
    return saved.SerializeToString()


def layers_without_jit(model: keras.Model) -> list[str]:
    return [layer.name for layer in layers_of(model) if not layer.supports_jit]


_barred_kernels: ContextVar[tuple[str, ...]] = ContextVar("barred_kernels", default=())


def unfused_kernels() -> contextlib.AbstractContextManager:
    """Keeps Keras from cuDNN's recurrent kernels and, on JAX, flash attention.

    It picks them by itself on a GPU, and their only derivative is a backward pass.
    """
    return _barring("recurrent", "attention")


def faithful_kernels() -> contextlib.AbstractContextManager:
    """Keeps Keras from cuDNN's LSTM on JAX, which cannot stand in for the plain one.

    It fails to compile in half precision, and under `go_backwards` Keras returns its
    sequences in the other order.
    """
    is_jax = keras.backend.backend() == "jax"
    return _barring("recurrent") if is_jax else contextlib.nullcontext()


@contextlib.contextmanager
def _barring(*kernels: str) -> Iterator[None]:
    _guard_fused_kernels()
    token = _barred_kernels.set(_barred_kernels.get() + kernels)
    try:
        yield
    finally:
        _barred_kernels.reset(token)


@functools.cache
def _guard_fused_kernels() -> None:
    """Keras has no switch for them that reaches layers which already exist."""

    def guard(kernel: str, module: str, check: str) -> None:
        def unless_barred(can_fuse: Callable, _: None, args: tuple, kw: dict) -> bool:
            return kernel not in _barred_kernels.get() and can_fuse(*args, **kw)

        package = f"keras.src.backend.{keras.backend.backend()}"
        wrapt.wrap_function_wrapper(f"{package}.{module}", check, unless_barred)

    guard("recurrent", "rnn", "cudnn_ok")
    if keras.backend.backend() == "jax":
        nn = "nn" if keras.__version__.startswith("3.15.") else "ops.nn"
        guard("attention", nn, "_can_use_flash_attention")


class EpochAdapter(DataAdapter):
    """Feeds Keras's trainers from a function that yields one epoch of NumPy batches.

    A plain generator will not do: Keras cannot restart it for the next epoch.

    Args:
        epoch: the function. Keras also makes iterators that it never advances, so
            it must be a generator function, which does nothing until then.
        num_batches: the length of an epoch, if known.
        spec: a `KerasTensor` for each array of a batch.
    """

    def __init__(
        self, epoch: Callable[[], Iterator], num_batches: int | None, spec: Nested
    ) -> None:
        self._epoch = epoch
        self._num_batches = num_batches
        self._spec = spec
        self.error: Exception | None = None
        """What `epoch` raised. TensorFlow turns it into an error of its own."""

    @property
    def num_batches(self) -> int | None:
        return self._num_batches

    def get_numpy_iterator(self) -> Iterator:
        try:
            yield from self._epoch()
        except Exception as error:
            self.error = error
            raise

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator:
        # Our own train function groups the steps of an execution.
        return self.get_numpy_iterator()

    def get_tf_dataset(self) -> Any:
        from keras_sfrl.backends.tensorflow_data import dataset_of

        return dataset_of(self.get_numpy_iterator, self._spec)

    def get_torch_dataloader(self) -> Iterator:
        for batch in self.get_numpy_iterator():
            yield tree.map_structure(ops.convert_to_tensor, batch)
