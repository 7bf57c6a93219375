"""rft's settings as TRL's `DPOConfig` or `SFTConfig`, with the defaults that would mislead replaced."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from rft.core.config.training import DpoSettings
from rft.core.errors import InputError

# Measured at this width. Wider models take smaller steps, in proportion.
_LORA_RATE, _AT_WIDTH = 5e-4, 576
_FULL_RATE_SHARE = 0.02
# No wider model has been measured, so beyond this the rate falls faster, and is warmed up.
_WIDEST_MEASURED = 1024
_WARMUP_SHARE = 0.1

_OWNED = {
    "output_dir": "run_dir",
    "resume_from_checkpoint": "run_dir",
    "num_train_epochs": "dpo.epochs",
    "per_device_train_batch_size": "dpo.batch_size and dpo.token_budget",
    "gradient_accumulation_steps": "dpo.batch_size and dpo.token_budget",
    "auto_find_batch_size": "dpo.token_budget",
    "gradient_checkpointing": "dpo.activation_checkpointing",
    "precompute_ref_log_probs": "dpo.reference",
    "sync_ref_model": "dpo.reference",
    "model_init_kwargs": "the model.* keys",
    "use_cpu": "model.device",
    "seed": "seed",
    "hub_token": "the HF_TOKEN variable, so that the key stays out of the run folder",
}


@functools.cache
def passed_fields() -> frozenset[str]:
    """The fields of `DPOConfig` that a user may set directly."""
    from trl import DPOConfig

    return frozenset(field.name for field in dataclasses.fields(DPOConfig) if field.init) - _OWNED.keys()


def refuse_owned(name: str) -> None:
    if name in _OWNED:
        raise InputError(f"rft sets dpo.{name} itself. Use {_OWNED[name]}.")


def check_trackers(settings: DpoSettings) -> None:
    from transformers.integrations import get_available_reporting_integrations

    asked = settings.extra.get("report_to") or []
    for name in [asked] if isinstance(asked, str) else asked:
        if name not in ("none", "all", *get_available_reporting_integrations()):
            raise InputError(f"dpo.report_to={name}, but no such tracker is installed. Install it.")


def default_learning_rate(hidden_size: int, lora: bool) -> float:
    """TRL's own default, 1e-6, barely moves an adapter."""
    narrowing = min(1, _AT_WIDTH / hidden_size) * min(1, _WIDEST_MEASURED / hidden_size)
    return _LORA_RATE * narrowing * (1 if lora else _FULL_RATE_SHARE)


def checkpoints(settings: DpoSettings, device: str) -> bool:
    return (
        device == "cuda" if settings.activation_checkpointing is None else settings.activation_checkpointing
    )


def trl_config(
    settings: DpoSettings,
    folder: Path,
    *,
    supervised: bool,
    skips_layers: bool,
    learning_rate: float,
    micro_batch: int,
    device: str,
    dtype: str,
    width: int,
    seed: int,
) -> Any:
    from trl import DPOConfig, SFTConfig

    values = {
        "output_dir": str(folder),
        "learning_rate": learning_rate,
        "num_train_epochs": settings.epochs or 1,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": settings.batch_size // settings.processes // micro_batch,
        # TRL would cut the answers off; long pairs were dropped and counted instead.
        "max_length": None,
        # Its padding is for cuDNN's attention, which is off.
        "pad_to_multiple_of": None,
        "bf16": dtype == "bfloat16",
        # With loss scaling, which only a GPU has.
        "fp16": dtype == "float16" and device == "cuda",
        "warmup_steps": _WARMUP_SHARE if width > _WIDEST_MEASURED else 0,
        "use_cpu": device == "cpu",
        "dataloader_pin_memory": False,
        "ddp_find_unused_parameters": skips_layers,
        "activation_checkpointing": checkpoints(settings, device),
        "seed": seed,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    try:
        arguments = (
            SFTConfig(**values | _for_sft(settings))
            if supervised
            else DPOConfig(**values | _for_dpo(settings))
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"TRL refuses the dpo.* settings: {error}") from None
    # With several GPUs in sight, Trainer would pick DataParallel, which TRL refuses.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


def _for_dpo(settings: DpoSettings) -> dict[str, Any]:
    losses = {"sigmoid": 1.0} | ({"sft": settings.sft_weight} if settings.sft_weight else {})
    # The larger is 1, since gradients are clipped at a fixed size.
    largest = max(losses.values())
    weights = None if "loss_type" in settings.extra else [one / largest for one in losses.values()]
    return {"beta": settings.beta, "loss_type": list(losses), "loss_weights": weights} | settings.extra


def _for_sft(settings: DpoSettings) -> dict[str, Any]:
    from transformers import TrainingArguments

    general = {field.name for field in dataclasses.fields(TrainingArguments)}
    passed = {name: value for name, value in settings.extra.items() if name in general}
    return {"dataset_kwargs": {"skip_prepare_dataset": True}} | passed
