"""Linear layers with their weights laid out once for oneDNN.

Decoding multiplies a few rows by every weight. The default float32 kernel lays the weights out again for each
product, which on a CPU then takes as long as the product itself.
"""

import platform
from typing import Any

import torch

from rft.models import trim_heap

_TYPICAL_ROWS = 64


class _PrepackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, "none", [], "")


def prepack(model: Any) -> None:
    """For a float32 model, where it was measured to pay. It can then be run, but not trained or saved."""
    supported = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
    if supported and model.device.type == "cpu":
        # By name, so that each layer's old weights are freed as soon as it is replaced.
        for name in [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]:
            model.set_submodule(name, _PrepackedLinear(model.get_submodule(name)))
            # The loader's threads allocated the old weights, and this thread cannot reuse their space.
            trim_heap()
