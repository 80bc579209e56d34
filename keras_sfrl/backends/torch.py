"""The PyTorch back end."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from keras_sfrl._types import Nested, Tensor
from keras_sfrl.backends.devices import (
    Devices,
    exchange,
    gather,
    keras_own,
    process,
    require_no_keras_distribution,
    scope,
    spread,
    unsupported,
    whole_batches,
)
from keras_sfrl.backends.torch_recomputation import recomputed

__all__ = [
    "exchange",
    "gather",
    "process",
    "recomputed",
    "scope",
    "spread",
    "whole_batches",
]

Variables = Sequence[keras.Variable]


def _grad(outputs: Sequence, inputs: list, cotangents: Sequence) -> list:
    """`torch.autograd.grad`, with zeros wherever nothing depends on an input."""
    live = [index for index, output in enumerate(outputs) if output.requires_grad]
    if not live:
        return [torch.zeros_like(source) for source in inputs]
    return list(
        torch.autograd.grad(
            [outputs[index] for index in live],
            inputs,
            [cotangents[index] for index in live],
            retain_graph=True,
            materialize_grads=True,
        )
    )


class Derivatives:
    # Compiled code has no forward mode, so `jit_compile=True` works around these.
    @torch.compiler.disable
    def __init__(
        self,
        function: Callable[[], tuple],
        weights: Variables,
        direction: Sequence = (),
    ) -> None:
        self._sources = [weight.value for weight in weights]
        with contextlib.ExitStack() as stack:
            if direction:
                stack.enter_context(forward_ad.dual_level())
                # The fused attention kernels have no forward-mode rule.
                stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            # In place, so that a wrapped torch module sees its tangents too.
            for source, tangent in zip(self._sources, direction, strict=False):
                source.copy_(forward_ad.make_dual(source.detach(), tangent))
            with torch.enable_grad():
                self._outputs = function()
            if direction:
                self.tangent = forward_ad.unpack_dual(self._outputs[0]).tangent.detach()
        self.outputs = tuple(output.detach() for output in self._outputs)

    @torch.compiler.disable
    def pull_back(self, *cotangents: Tensor) -> list[Tensor]:
        return _grad(self._outputs, self._sources, cotangents)

    @torch.compiler.disable
    def jacobian(self, count: int, chunk_size: int, reduce: Callable) -> list[Tensor]:
        def row(cotangent: Tensor) -> list[Tensor]:
            return _grad(self._outputs[:1], self._sources[:count], [cotangent])

        rows = torch.diag(torch.ones_like(self.outputs[0])).split(chunk_size)
        chunks = [reduce(torch.vmap(row)(cotangents)) for cotangents in rows]
        return [torch.cat(parts) for parts in zip(*chunks, strict=True)]


class Snapshot:
    def __init__(self, variables: Variables) -> None:
        self._values = {id(v): v.value.detach().clone() for v in variables}

    def restore_if(self, condition: Tensor, variables: Variables) -> None:
        if condition:
            for variable in variables:
                variable.assign(self._values[id(variable)])


def all_finite(variables: Variables) -> Tensor:
    sums = [variable.value.sum(dtype=torch.float32) for variable in variables]
    return torch.stack(sums).sum().isfinite()


def apply_gradients(
    optimizer: keras.Optimizer, gradients: list[Tensor], weights: Variables
) -> None:
    optimizer.apply(gradients, weights)


@torch.no_grad()
def run_step(model: keras.Model, step: Callable, data: Nested) -> dict:
    return step(data)


make_train_function = make_test_function = make_predict_function = keras_own


def make_function(
    model: keras.Model, function: Callable, variables: Variables, spreads: bool = False
) -> Callable:
    @torch.no_grad()
    def on_tensors(*arrays: Nested) -> Nested:
        return function(*keras.tree.map_structure(keras.ops.convert_to_tensor, arrays))

    return on_tensors


@contextlib.contextmanager
def random_state(
    seed: keras.random.SeedGenerator | None, of_rows: Variables
) -> Iterator[None]:
    # Dropout with no seed of its own draws from PyTorch's global generator.
    on_gpu = torch.cuda.is_available()
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []):
        if seed is not None:
            value = int(seed.next().sum())
            torch.default_generator.manual_seed(value)
            if on_gpu:
                torch.cuda.manual_seed(value)
        yield


many_models = contextlib.nullcontext


def compiles_exactly(forward: Callable, inputs: Nested) -> bool:
    return True


def device_name() -> str:
    return str(keras.ops.zeros(()).device).upper()


def devices(model: keras.Model) -> Devices:
    require_no_keras_distribution()
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        raise unsupported("`torch.distributed`")
    return Devices()
