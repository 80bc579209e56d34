"""The PyTorch back end."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import keras
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from keras_sfrl._types import Nested, Tensor

Variables = Sequence[keras.Variable]


def _grad(outputs: Sequence, inputs: list, cotangents: Sequence, **options: bool) -> list:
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
            **options,
        )
    )


class Derivatives:
    def __init__(self, function: Callable[[], tuple], weights: Variables) -> None:
        self._sources = [weight.value for weight in weights]
        # The fused attention kernels can be differentiated only once.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            self._outputs = function()
        self.outputs = tuple(output.detach() for output in self._outputs)

    def pull_back(self, *cotangents: Tensor) -> list[Tensor]:
        return _grad(self._outputs, self._sources, cotangents)

    def push_forward(self, direction: list[Tensor]) -> Tensor:
        # The backward pass is linear in its cotangent, so its own backward pass is
        # the tangent pass.
        cotangent = torch.zeros_like(self.outputs[0], requires_grad=True)
        sources = self._sources[: len(direction)]
        pulled = _grad(self._outputs[:1], sources, [cotangent], create_graph=True)
        return _grad(pulled, [cotangent], direction)[0]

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


def make_function(
    model: keras.Model, function: Callable, variables: Variables
) -> Callable:
    @torch.no_grad()
    def on_tensors(*arrays: Nested) -> Nested:
        return function(*keras.tree.map_structure(keras.ops.convert_to_tensor, arrays))

    return on_tensors


@contextlib.contextmanager
def framework_random_state(seed: keras.random.SeedGenerator | None) -> Iterator[None]:
    # Dropout with no seed of its own draws from PyTorch's global generator.
    on_gpu = torch.cuda.is_available()
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []):
        if seed is not None:
            value = int(seed.next().sum())
            torch.default_generator.manual_seed(value)
            if on_gpu:
                torch.cuda.manual_seed(value)
        yield


def resolve_jit_compile(
    requested: bool | str, forward: Callable, inputs: Nested
) -> bool:
    return requested is True


def device_name() -> str:
    return str(keras.ops.zeros(()).device).upper()


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
