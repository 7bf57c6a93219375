"""LoRA layers that add their update inside its last product, on a CPU.

PEFT writes the update out at the layer's full width, scales it and adds it: three passes over memory.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear


def fuse_adapters(model: Any) -> None:
    for layer in model.modules():
        if (
            type(layer) is Linear
            and layer.weight.is_cpu
            and not layer.lora_variant
            and not layer.fan_in_fan_out
        ):
            layer.forward = partial(_forward, layer)


def _forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    if layer.disable_adapters or layer.merged:
        return Linear.forward(layer, inputs)
    rows = inputs.flatten(0, -2)
    outputs = layer.base_layer(rows)
    for name in layer.lora_A.keys() & layer.active_adapters:
        down, up = (part[name].weight.to(outputs.dtype) for part in (layer.lora_A, layer.lora_B))
        narrow = layer.lora_dropout[name](rows).to(outputs.dtype) @ down.T
        outputs.addmm_(narrow * layer.scaling[name], up.T)
    return outputs.unflatten(0, inputs.shape[:-1])
