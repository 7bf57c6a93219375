"""The config keys of the model, and of the back end that samples it."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.config.fields import number, one_of


@dataclass
class ModelSettings:
    name: str | None = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Hub id or folder with a chat template; null works on logged outputs alone."""
    quantization: str | None = one_of(None, "4bit")
    """`4bit` trains on NF4 weights, and needs the extra `4bit`. A vision tower stays whole."""
    dtype: str = one_of("auto", "float32", "bfloat16", "float16", "int8")
    """`auto` is `bfloat16` where the hardware has it, and else `float32`. `int8` is quicker on a CPU."""
    device: str = one_of("auto", "cuda", "mps", "cpu")
    """`auto` takes a GPU if there is one."""
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    """Given to the chat template in sampling, training and evaluation."""
    trust_remote_code: bool = False
    """Lets the policy and the reflector run their own code."""
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    """Given to a vision model's image processor, in sampling and training; by default by its family."""
    max_images: int = number(8, ge=1)
    """In one prompt, those of its lessons included. A problem with more is refused."""
    thinks: bool | None = None
    """Whether the policy thinks before it answers; by default this is detected."""


@dataclass
class ServerSettings:
    """How to reach a server that the user runs or rents."""

    url: str | None = None
    """The base of an OpenAI-compatible API. `/v1` is added to a bare host."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the key; by default `RFT_API_KEY`."""
    concurrency: int | None = number(None, ge=1)
    """Requests in flight; by default 8 to a reflector, 128 to the policy's server and 512 to rft's vLLM."""
    timeout: float = number(600, gt=0)
    """Seconds to wait for a whole reply, or for a stream's next text."""
    retries: int = number(6, ge=0)
    """Further tries after a time-out, a lost connection, a 429 or a 5xx."""


@dataclass
class BackendSettings(ServerSettings):
    name: str = one_of("auto", "transformers", "vllm", "server")
    """What samples, written `backend=NAME`. `auto` is `vllm` with a GPU and vLLM, else `transformers`."""
    batch_size: int = number(128, ge=1)
    """For transformers: the most responses written at once."""
    share_prefixes: bool = True
    """For transformers: `false` forces plain `generate`."""
    cache: str | None = None
    """A folder of replies that runs share, so that no request is sampled twice. Not for a server."""
    command: str | None = None
    """What starts vLLM; by default `vllm serve`. Setting it selects vLLM."""
    args: list[str] = field(default_factory=list)
    """More arguments for vLLM, as a list."""
    devices: list[int] = field(default_factory=list)
    """vLLM's GPUs, as `[1,2]`; several are tensor-parallel. Training uses the first `dpo.processes`."""
    data_parallel: int = number(1, ge=1)
    """Copies of the model among which vLLM shares those GPUs."""
    gpu_memory_utilization: float = number(0.85, gt=0, le=1)
    """The share of each GPU that vLLM takes."""
    startup_timeout: float = number(1800, gt=0)
    """Seconds that vLLM may take to start, the model's download included."""
    check_adapter: bool = True
    """Stop if vLLM does not apply an adapter as it was trained."""
