"""The `lora.*` and `dpo.*` config keys."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.config.fields import number, one_of


@dataclass
class LoraSettings:
    enabled: bool = True
    """`false` trains all weights, in float32."""
    rank: int = number(16, ge=1, le=512)
    """Of the adapter, which is on all linear layers of the language model but fused experts."""
    alpha: int | None = number(None, ge=1)
    """By default twice the rank."""


@dataclass
class DpoSettings:
    beta: float = number(0.1, gt=0)
    """How closely the policy is held to its reference."""
    sft_weight: float = number(20.0, ge=0)
    """Of the likelihood term on the chosen answer, against the preference term, which alone overcorrects."""
    reference: str = one_of("previous", "base")
    """The policy at the start of the round, or the `base` model."""
    learning_rate: float | None = number(None, gt=0)
    """By default it follows from the model's width."""
    later_rounds_factor: float = number(0.5, gt=0)
    """Multiplies the learning rate once there is a checkpoint to go on from."""
    epochs: float | None = number(None, gt=0)
    """By default 1; after waves up to 6, until 400 rows are seen."""
    batch_size: int = number(8, ge=1)
    """Pairs per optimizer step, over all processes."""
    token_budget: int | None = number(None, ge=1)
    """Tokens per forward pass; by default from the device. A step takes as many passes as it needs."""
    max_length: int | None = number(None, ge=2)
    """Longer pairs are dropped and counted, never cut; by default the model's context."""
    activation_checkpointing: bool | None = None
    """Saves memory and costs time; by default on with CUDA."""
    pack: bool = True
    """`false` forces TRL's padded batches."""
    processes: int = number(1, ge=1)
    """More than one train through `accelerate launch` (DDP), each on a GPU of its own."""
    accelerate_config: str | None = None
    """Your own accelerate set-up: FSDP2, DeepSpeed or several nodes."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Any other field of TRL's `DPOConfig`. Users write it directly, as `dpo.warmup_steps=5`."""
