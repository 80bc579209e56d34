"""Recomputation on PyTorch, whose own `checkpoint` has no forward mode."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from keras_sfrl._types import Nested, Tensor


def recomputed(function: Callable, *arguments: Tensor) -> tuple[Tensor, Nested]:
    with torch.no_grad():  # Tangents flow all the same.
        output, others = function(*arguments)
    if not torch.is_grad_enabled():
        return output, others
    others = [other.detach() for other in others]
    known = output.detach(), forward_ad.unpack_dual(output).tangent
    return _Recomputation.apply(function, known, *arguments), others


class _Recomputation(torch.autograd.Function):
    """Joins an output and its tangent, which are known, to the backward graph."""

    @staticmethod
    def forward(ctx: Any, function: Callable, known: tuple, *inputs: Tensor) -> Tensor:
        output, ctx.tangent = known
        # Made now, as `vmap` would not allow it in the backward pass.
        ctx.leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        ctx.function = function
        return output

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        tangent, ctx.tangent = ctx.tangent, None  # Or the graph would keep it.
        return tangent

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple:
        with torch.enable_grad():
            output, _ = ctx.function(*ctx.leaves)
        return None, None, *torch.autograd.grad(output, ctx.leaves, cotangent)
