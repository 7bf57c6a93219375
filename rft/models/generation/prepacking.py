"""Linear layers for decoding on a CPU.

Decoding multiplies a few rows by every weight. The default kernel lays the weights out again for each
product, which then takes as long as the product itself.
"""

import platform
from typing import Any

import torch

from rft.models.weights import cpu_has_bfloat16, trim_heap

_TYPICAL_ROWS = 64
_MOST_ROWS_TRANSPOSED = 128


class _PrepackedLinear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows, self._weight, self._bias, "none", [], "")


class _TransposedLinear(torch.nn.Module):
    """On Intel's processors, MKL reads the left matrix where it lies, and so beats oneDNN."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._weight = linear.weight.detach()
        self._bias = None if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.flatten(0, -2)
        if len(rows) > _MOST_ROWS_TRANSPOSED:
            return torch.nn.functional.linear(inputs, self._weight, self._bias)
        outputs = (self._weight @ rows.T).T.contiguous().unflatten(0, inputs.shape[:-1])
        return outputs if self._bias is None else outputs + self._bias


def prepack(model: Any) -> None:
    """Where it was measured to pay. The model can then be run, but not trained or saved."""
    if not _pays(model):
        return
    transposes = model.dtype == torch.float32 and _is_intel()
    # By name, so that each layer's old weights are freed as soon as it is replaced.
    linear = [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]
    # PEFT reads an adapter's own weights.
    for name in (name for name in linear if ".lora_" not in name):
        if transposes:
            model.set_submodule(name, _TransposedLinear(model.get_submodule(name)))
        else:
            model.set_submodule(name, _PrepackedLinear(model.get_submodule(name)))
            # The loader's threads allocated the old weights, and this thread cannot reuse their space.
            trim_heap()


def _is_intel() -> bool:
    return torch.backends.mkl.is_available() and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")


def _pays(model: Any) -> bool:
    return (
        platform.machine() in ("x86_64", "AMD64")
        and torch.backends.mkldnn.is_available()
        and model.device.type == "cpu"
        and (model.dtype == torch.float32 or cpu_has_bfloat16())
        and not getattr(model, "is_quantized", False)
    )
