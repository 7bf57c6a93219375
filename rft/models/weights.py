"""Loading a model's weights, for sampling and for training alike."""

import copy
import ctypes
import gc
import importlib.util
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from rft.core.config.model import ModelSettings
from rft.core.errors import InputError
from rft.core.hub import offline_if_unreachable
from rft.models.checkpoint import CheckpointFolder
from rft.models.families import recurrent_layers

# Families whose tree-packed results the tests compare with the plain ones.
TREE_FAMILIES = frozenset(
    {"gemma", "gemma3_text", "granite", "granitemoehybrid", "llama", "mistral", "olmo2", "phi3"}
    | {"qwen2", "qwen3", "smollm3"}
)
# Vision families that `ImageTokens` makes text models of.
IMAGE_TOKEN_FAMILIES = frozenset({"idefics3"})


def pick_device(settings: ModelSettings) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if settings.device == "auto":
        return torch.device(next(name for name, present in available.items() if present))
    if not available[settings.device]:
        raise InputError(f"model.device={settings.device}, but PyTorch finds none. Use model.device=auto.")
    return torch.device(settings.device)


def pick_dtype(settings: ModelSettings) -> torch.dtype:
    """bfloat16 only where the hardware has it: emulated, it is several times slower than float32."""
    if multiplies_in_eight_bits(settings):
        return torch.float32
    if settings.dtype not in ("auto", "int8"):
        return getattr(torch, settings.dtype)
    device = pick_device(settings).type
    native = gpu_has_bfloat16() if device == "cuda" else device == "cpu" and cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def multiplies_in_eight_bits(settings: ModelSettings) -> bool:
    """Without these instructions, PyTorch multiplies integers in a plain loop."""
    is_asked = settings.dtype == "int8" and not settings.quantization and pick_device(settings).type == "cpu"
    return is_asked and bool(torch.cpu.get_capabilities().get("avx512_vnni"))


def gpu_has_bfloat16() -> bool:
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def is_adapter(checkpoint: Path | None) -> bool:
    return checkpoint is not None and CheckpointFolder(checkpoint).adapter_config.exists()


def load_model(
    settings: ModelSettings,
    checkpoint: Path | None = None,
    *,
    dtype: torch.dtype | None = None,
    spread: bool = False,
    on_host: bool = False,
) -> Any:
    """The weights under `checkpoint`: the base model for an adapter or None, else the checkpoint's own.

    `spread` shares the layers out among all GPUs. `on_host` leaves them for a sharding trainer to place.
    """
    from transformers import AutoConfig

    dtype = dtype or pick_dtype(settings)
    if settings.quantization and importlib.util.find_spec("bitsandbytes") is None:
        raise InputError('model.quantization=4bit needs bitsandbytes: pip install ".[4bit]".')
    source = settings.name if checkpoint is None or is_adapter(checkpoint) else str(checkpoint)
    try:
        with offline_if_unreachable(str(source)):
            config = AutoConfig.from_pretrained(source, trust_remote_code=settings.trust_remote_code)
            options = {"quantization_config": _nf4(config, settings, dtype)} if settings.quantization else {}
            model = _loader(config).from_pretrained(
                source,
                dtype=dtype,
                device_map=None if on_host else _device_map(settings, spread),
                trust_remote_code=settings.trust_remote_code,
                **options,
            )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the weights of {source}: {str(error).splitlines()[0]} "
            "Name a causal language model, by Hub id or folder."
        ) from error
    for layer in model.modules():
        # On some CPUs, bitsandbytes would repack the weights for good, for a kernel that has no gradient.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
    return model


def save_weights(model: Any, folder: Path, **options: Any) -> None:
    """safetensors lets only their owner read them, which would shut out a server that another user runs."""
    model.save_pretrained(folder, **options)
    for file in folder.glob("*.safetensors"):
        with suppress(OSError):  # some mounts have no modes
            shutil.copymode(next(folder.glob("*config.json")), file)


def replace_linear_layers(model: Any, make: Callable[[torch.nn.Linear], torch.nn.Module]) -> None:
    # By name, so that each layer's old weights are freed as soon as it is replaced.
    linear = [name for name, module in model.named_modules() if type(module) is torch.nn.Linear]
    # PEFT reads an adapter's own weights.
    for name in (name for name in linear if ".lora_" not in name):
        model.set_submodule(name, make(model.get_submodule(name)))
        # The loader's threads allocated the old weights, and this thread cannot reuse their space.
        trim_heap()


def language_part(model: Any) -> str:
    """Its name in a multimodal model; empty for a text model."""
    if model.config.get_text_config() is model.config:
        return ""
    decoder = model.get_decoder()
    return next(name for name, module in model.named_modules() if module is decoder)


def outline(config: Any, settings: ModelSettings) -> Any:
    """The model's layers, without weights."""
    with torch.device("meta"):
        return _loader(config).from_config(
            copy.deepcopy(config), trust_remote_code=settings.trust_remote_code
        )


def _loader(config: Any) -> Any:
    """The whole model even for text alone, so that an adapter's layers have the names that vLLM knows."""
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    whole = type(config) in AutoModelForImageTextToText._model_mapping
    return AutoModelForImageTextToText if whole else AutoModelForCausalLM


def _nf4(config: Any, settings: ModelSettings, dtype: torch.dtype) -> Any:
    """The language layers alone, so that an adapter learns on the image features that vLLM will give it."""
    from transformers import BitsAndBytesConfig

    spared = None
    if config.get_text_config() is not config:
        model = outline(config, settings)
        inside = f"{language_part(model)}."
        linear = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
        spared = [name for name in linear if not name.startswith(inside)]
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=spared,
    )


def _device_map(settings: ModelSettings, spread: bool) -> Any:
    device = pick_device(settings)
    if device.type != "cuda":
        return {"": device}
    return "auto" if spread else {"": torch.cuda.current_device()}


def tree_obstacle(model: Any, longest: int) -> str | None:
    """Why `model`, or its outline, cannot take up to `longest` tokens as a prefix tree; None if it can."""
    config = (
        model.config.get_text_config() if model.config.model_type in IMAGE_TOKEN_FAMILIES else model.config
    )
    if config.model_type not in TREE_FAMILIES or not type(model).__module__.startswith(
        "transformers.models."
    ):
        return f"prefix sharing is not tested on {config.model_type} models"
    if recurrent_layers(config):
        return "its recurrent layers cannot branch"
    if getattr(config, "num_local_experts", 0):
        return "prefix sharing is not tested on mixtures of experts"
    if config._attn_implementation != "sdpa":
        return f"{config._attn_implementation} attention does not take a tree mask"
    if longest > (getattr(config, "sliding_window", None) or longest):
        return f"sequences outgrow the sliding window of {config.sliding_window} tokens"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        steady = rope.get("original_max_position_embeddings") or config.max_position_embeddings
        if longest > steady:
            return f"position encodings change with the batch beyond {steady} tokens"
    return None


def free_memory() -> None:
    """Give back what dropped models held, so that the next one fits."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        # One workspace left in the block that a model was loaded into would keep the whole block.
        getattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)()
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()
    trim_heap()


def trim_heap() -> None:
    """Return the pages that glibc holds free to the system."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """It keeps a graph in host memory for every shape that it meets, and no two trees have the same."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


@contextmanager
def explain_out_of_memory(activity: str, cure: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
            raise
        raise InputError(f"The GPU ran out of memory while {activity}. These help: {cure}.") from error
