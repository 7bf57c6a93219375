"""Linear layers that multiply in 8-bit integers, with the kernel that torchao uses on a CPU.

A language model's activations have a few entries that are far larger than the rest, and a scale that fits
those rounds the others away. So inputs and weights are both turned by a Hadamard matrix first, which leaves
their product as it is and spreads each outlier over a block (as in QuaRot, Ashkboos et al., 2024).
"""

import math
from typing import Any

import torch
from scipy.linalg import hadamard

from rft.models.generation.local.prepacking import replace_linear_layers

_BLOCK = 64

Tensor = torch.Tensor


class _Rounder:
    """Remembers its last input, since neighbouring layers read the same."""

    def __init__(self, width: int) -> None:
        self._block = math.gcd(width, _BLOCK)
        self._turn = torch.tensor(hadamard(self._block), dtype=torch.float32) / math.sqrt(self._block)
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def round(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Integers, and for each row 127 times their scale."""
        turned = (rows.reshape(-1, self._block) @ self._turn).view(-1, rows.shape[-1])
        largest = turned.abs().amax(-1, keepdim=True)
        # A row of zeros becomes NaN, and then any integers, which its scale takes back to zero.
        return turned.div_(largest).mul_(127).round_().to(torch.int8), largest

    def __call__(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self._last is None or self._last[0] is not rows:
            self._last = rows, *self.round(rows)
        return self._last[1:]


class _EightBitLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear, rounder: _Rounder) -> None:
        super().__init__()
        weight, largest = rounder.round(linear.weight.detach())
        self._weight, self._scales, self._rounder = weight.T, largest.T / 127**2, rounder
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        rows, largest = self._rounder(inputs)
        outputs = torch._int_mm(rows, self._weight).float().mul_(largest).mul_(self._scales)
        return (outputs if self._bias is None else outputs.add_(self._bias)).view(*inputs.shape[:-1], -1)


def round_to_eight_bits(model: Any) -> None:
    """For float32 on a CPU. The model can then be run, but not trained or saved."""
    rounders: dict[int, _Rounder] = {}

    def rounded(linear: torch.nn.Linear) -> _EightBitLinear:
        width = linear.in_features
        return _EightBitLinear(linear, rounders.setdefault(width, _Rounder(width)))

    replace_linear_layers(model, rounded)
