"""The `lora.*` and `dpo.*` config keys."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.config.fields import number, one_of


@dataclass
class LoraSettings:
    enabled: bool = True
    rank: int = number(16, ge=1, le=512)
    alpha: int | None = number(None, ge=1)


@dataclass
class DpoSettings:
    beta: float = number(0.1, gt=0)
    sft_weight: float = number(1.0, ge=0)
    reference: str = one_of("previous", "base")
    learning_rate: float | None = number(None, gt=0)
    later_rounds_factor: float = number(0.5, gt=0)
    epochs: float = number(1.0, gt=0)
    batch_size: int = number(8, ge=1)
    token_budget: int | None = number(None, ge=1)
    max_length: int | None = number(None, ge=2)
    activation_checkpointing: bool | None = None
    pack: bool = True
    processes: int = number(1, ge=1)
    accelerate_config: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    """Any other field of TRL's `DPOConfig`. Users write it directly, as `dpo.warmup_steps=5`."""
