"""The config keys of the model, and of the back end that samples it."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.config.fields import number, one_of


@dataclass
class ModelSettings:
    name: str | None = "HuggingFaceTB/SmolLM2-135M-Instruct"
    quantization: str | None = one_of(None, "4bit")
    dtype: str = one_of("auto", "float32", "bfloat16", "float16")
    device: str = one_of("auto", "cuda", "mps", "cpu")
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    max_images: int = number(8, ge=1)
    thinks: bool | None = None


@dataclass
class ServerSettings:
    """How to reach a server that the user runs or rents."""

    url: str | None = None
    api_key_env: str | None = None
    """The name of the environment variable that holds the key."""
    concurrency: int | None = number(None, ge=1)
    timeout: float = number(600, gt=0)
    retries: int = number(6, ge=0)


@dataclass
class BackendSettings(ServerSettings):
    name: str = one_of("auto", "transformers", "vllm", "server")
    batch_size: int = number(128, ge=1)
    share_prefixes: bool = True
    cache: str | None = None
    command: str | None = None
    args: list[str] = field(default_factory=list)
    devices: list[int] = field(default_factory=list)
    data_parallel: int = number(1, ge=1)
    gpu_memory_utilization: float = number(0.85, gt=0, le=1)
    startup_timeout: float = number(1800, gt=0)
    check_adapter: bool = True
