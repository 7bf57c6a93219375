"""Linear layers with their weights laid out once for oneDNN.

Decoding multiplies a few rows by every weight. The default kernel lays the weights out again for each
product, which on a CPU then takes as long as the product itself.
"""

import platform
from typing import Any

import torch

from rft.models.weights import cpu_has_bfloat16, replace_linear_layers

_TYPICAL_ROWS = 64


class _PrepackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, "none", [], "")


def prepack(model: Any) -> None:
    """Where it was measured to pay. The model can then be run, but not trained or saved."""
    if _pays(model):
        replace_linear_layers(model, _PrepackedLinear)


def _pays(model: Any) -> bool:
    return (
        platform.machine() in ("x86_64", "AMD64")
        and torch.backends.mkldnn.is_available()
        and model.device.type == "cpu"
        and (model.dtype == torch.float32 or cpu_has_bfloat16())
        and not getattr(model, "is_quantized", False)
    )
