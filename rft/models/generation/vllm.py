"""The `vllm` back end: a server that rft starts, hands each round's adapter, and ends."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Request
from rft.core.progress import Progress
from rft.models.generation.chat import ChatFormat
from rft.models.generation.connection import Connection
from rft.models.generation.vllm_client import RENDERED_PROMPT, VllmClient, image_arguments, lora_arguments
from rft.models.generation.vllm_process import VllmProcess, find_command
from rft.models.weights import gpu_has_bfloat16, is_adapter, pick_device, pick_dtype

_BASE = "base"
# More requests than vLLM runs at once, so that it never waits for rft.
_IN_FLIGHT = 512


class VllmPolicy:
    def __init__(
        self,
        model: ModelSettings,
        backend: BackendSettings,
        chat: ChatFormat,
        progress: Progress,
        *,
        context_length: int,
        lora_rank: int | None,
        log: Path,
    ) -> None:
        chat.family.check("vllm")
        self._devices = pick_gpus(backend)
        self._model = model
        self._on_gpu = pick_device(model).type == "cuda"
        self._backend = backend
        self._chat = chat
        self._progress = progress
        self._context_length = context_length
        self._lora_rank = lora_rank
        self._log = log
        self._checkpoint: Path | None = None
        self._server: tuple[VllmProcess, VllmClient] | None = None
        self._weights = ""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        with self._ready() as (client, served):
            yield from client.generate(served, requests)

    def stream(self, request: Request, write: Callable[[str], None]) -> Completion:
        with self._ready() as (client, served):
            return client.stream(served, request, write)

    def log_probabilities(self, tokens: Sequence[int]) -> list[float]:
        """Of every token but the first, under the checkpoint in use."""
        with self._ready() as (client, served):
            return client.score(served, tokens)

    def count_tokens(self, text: str) -> int:
        return self._chat.count_tokens(text)

    def use(self, checkpoint: Path | None) -> None:
        self._checkpoint = checkpoint

    def release(self) -> None:
        """The server stays up where it has GPUs of its own, or none."""
        shares_gpu = not self._devices or 0 in self._devices
        if self._on_gpu and shares_gpu:
            self.close()

    def close(self) -> None:
        if self._server:
            (process, client), self._server = self._server, None
            process.stop()
            client.connection.close()

    @property
    def dtype(self) -> str:
        dtype = str(pick_dtype(self._model)).removeprefix("torch.")
        if dtype != "float32" or not self._on_gpu or not self._lora_rank:
            return dtype
        # vLLM's LoRA kernels for GPUs take 16-bit weights only.
        return "bfloat16" if gpu_has_bfloat16() else "float16"

    @contextmanager
    def _ready(self) -> Iterator[tuple[VllmClient, str]]:
        """With the name under which the server knows the checkpoint in use."""
        adapter = self._checkpoint if is_adapter(self._checkpoint) else None
        weights = str(self._model.name if adapter else self._checkpoint or self._model.name)
        if self._server is None or weights != self._weights:
            self.close()
            self._server, self._weights = self._start(weights), weights
        process, client = self._server
        try:
            yield client, client.serve(adapter)
        except ServerError as error:
            raise ServerError(f"{error} {process.last_words()}") from None

    def _start(self, weights: str) -> tuple[VllmProcess, VllmClient]:
        environment = {"VLLM_NO_USAGE_STATS": "1"} | dict(os.environ)
        # The socket is private, and a key meant for another server would lock rft out of it.
        environment.pop("VLLM_API_KEY", None)
        if self._lora_rank:
            environment["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "True"
        if self._devices:
            environment["CUDA_VISIBLE_DEVICES"] = visible_devices(self._devices)
        with self._progress.stage("starting vLLM"):
            process = VllmProcess(
                self._command(weights), environment, self._log, self._backend.startup_timeout
            )
        return process, VllmClient(
            connection=Connection(self._backend, "backend", socket=process.socket),
            chat=self._chat,
            base=_BASE,
            context_length=self._context_length,
            concurrency=self._backend.concurrency or _IN_FLIGHT,
            seeded=self._on_gpu,
            trained_in_4bit=bool(self._model.quantization),
            image_cure="Check model.processor_kwargs and backend.args, or use backend=transformers.",
        )

    def _command(self, weights: str) -> list[str]:
        command = find_command(self._backend.command, required=True)
        # `vllm serve` takes the model as a word of its own, and the server's module takes it as an option.
        command += [weights] if command[-1] == "serve" else ["--model", weights]
        command += ["--enable-prefix-caching", "--disable-uvicorn-access-log"]
        options = {
            "served-model-name": _BASE,
            "max-model-len": self._context_length,
            "gpu-memory-utilization": self._backend.gpu_memory_utilization,
            "dtype": self.dtype,
            # Not the model's own sampling defaults.
            "generation-config": "vllm",
        }
        if self._devices:
            options["tensor-parallel-size"] = len(self._devices) // self._backend.data_parallel
        if self._backend.data_parallel > 1:
            # Each copy would get a front end of its own, and vLLM loads adapters only behind a single one.
            options |= {"data-parallel-size": self._backend.data_parallel, "api-server-count": 1}
        if self._chat.vision:
            options["chat-template"] = f"{{{{ {RENDERED_PROMPT} }}}}"
        command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
        if self._lora_rank:
            command += lora_arguments(self._lora_rank)
        if self._model.trust_remote_code:
            command.append("--trust-remote-code")
        command += image_arguments(self._chat, self._model.max_images)
        return [*command, *self._chat.family.vllm_args, *self._backend.args]


def pick_gpus(backend: BackendSettings) -> list[int]:
    """Empty where vLLM takes the first GPU, as it does unasked."""
    copies = backend.data_parallel
    devices = backend.devices or (list(range(copies)) if copies > 1 else [])
    if len(set(devices)) < len(devices) or min(devices, default=0) < 0:
        raise InputError(f"backend.devices={devices} must name each GPU once, counting from 0.")
    if len(devices) % copies:
        raise InputError(
            f"backend.data_parallel={copies} copies of the model cannot share the {len(devices)} GPUs of "
            f"backend.devices equally. Name a multiple of {copies}."
        )
    return devices


def visible_devices(indices: Sequence[int]) -> str:
    """`indices` count among the GPUs that rft itself may see, as a scheduler may have narrowed them."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return ",".join(map(str, indices))
    names = allowed.split(",")
    if not all(0 <= index < len(names) for index in indices):
        raise InputError(
            f"vLLM is to use the GPUs {list(indices)}, but only {len(names)} are visible. "
            "Check backend.devices, which counts from 0, and backend.data_parallel."
        )
    return ",".join(names[index] for index in indices)
