"""Linear layers that multiply in 8-bit integers, with the kernel that torchao uses on a CPU.

A language model's activations have a few entries that are far larger than the rest, and a scale that fits
those rounds the others away. So inputs and weights are both turned by a Hadamard matrix first, which leaves
their product as it is and spreads each outlier over a block (as in QuaRot, Ashkboos et al., 2024).
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from scipy.linalg import hadamard

from rft.models.weights import replace_linear_layers

_BLOCK = 64
# Gradients bear more rounding than activations do.
_GRADIENT_BLOCK = 16

Tensor = torch.Tensor


@cache
def _turn(block: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(hadamard(block), dtype=torch.float32) / math.sqrt(block)


def _round(rows: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """Integers, and for each row 127 times their scale."""
    block = math.gcd(rows.shape[-1], block)
    turned = (rows.reshape(-1, block) @ _turn(block)).view(-1, rows.shape[-1])
    largest = turned.abs().amax(-1, keepdim=True)
    # A row of zeros becomes NaN, and then any integers, which its scale takes back to zero.
    return turned.mul_(127 / largest).round_().to(torch.int8), largest


class _Inputs:
    """Rounds a model's activations, and remembers the last, since neighbouring layers read the same."""

    _last: tuple[Tensor, Tensor, Tensor] | None = None

    def round(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self._last is None or self._last[0] is not rows:
            self._last = rows, *_round(rows, _BLOCK)
        return self._last[1:]


class _Matrix:
    def __init__(self, weight: Tensor, block: int) -> None:
        integers, largest = _round(weight.detach(), block)
        self._integers, self._scales = integers.T, largest.T / 127**2

    def times(self, rows: Tensor, largest: Tensor) -> Tensor:
        products = torch._int_mm(rows, self._integers)
        # Both kinds of number take four bytes, so no second buffer goes through the caches.
        return products.view(torch.float32).copy_(products).mul_(largest).mul_(self._scales)


class _SampledLinear(torch.nn.Module):
    def __init__(self, inputs: _Inputs, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._inputs, self._matrix = inputs, _Matrix(linear.weight, _BLOCK)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, rows: Tensor) -> Tensor:
        outputs = self._matrix.times(*self._inputs.round(rows))
        return (outputs if self._bias is None else outputs.add_(self._bias)).view(*rows.shape[:-1], -1)


def round_to_eight_bits(model: Any) -> None:
    """For float32 on a CPU. The model can then be run, but not trained or saved."""
    replace_linear_layers(model, partial(_SampledLinear, _Inputs()))


class FrozenProducts:
    """The two products that training needs of a weight that it does not change."""

    def __init__(self, inputs: _Inputs, weight: Tensor) -> None:
        self._inputs, self._forward = inputs, _Matrix(weight, _BLOCK)
        # The rows of an output layer have much in common, which would magnify the rounding of its gradient.
        self._common = weight.detach().mean(0, keepdim=True)
        self._backward = _Matrix((weight.detach() - self._common).T, _GRADIENT_BLOCK)

    def forward(self, rows: Tensor) -> Tensor:
        return self._forward.times(*self._inputs.round(rows))

    def backward(self, gradient: Tensor) -> Tensor:
        rest = self._backward.times(*_round(gradient, _GRADIENT_BLOCK))
        return rest.addmm_(gradient.sum(-1, keepdim=True), self._common)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, products: FrozenProducts) -> Tensor:
        context.products, context.shape = products, rows.shape
        # Detached, so that an adapter may add to it in place.
        return products.forward(rows).view(*rows.shape[:-1], -1).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.products.backward(gradient.flatten(0, -2)).view(context.shape), None


def _frozen_forward(layer: Any, rows: Tensor) -> Tensor:
    outputs = _Multiply.apply(rows, layer.eight_bits)
    return outputs if layer.bias is None else outputs + layer.bias


@contextmanager
def frozen_layers_in_eight_bits(model: Any) -> Iterator[None]:
    """What is trained stays in float32, and so do the weights, for whatever follows."""
    inputs = _Inputs()
    layers: list[Any] = [
        one for one in model.modules() if type(one) is torch.nn.Linear and not one.weight.requires_grad
    ]
    for layer in layers:
        layer.eight_bits, layer.forward = (
            FrozenProducts(inputs, layer.weight),
            partial(_frozen_forward, layer),
        )
    try:
        yield
    finally:
        for layer in layers:
            del layer.eight_bits, layer.forward
