"""The `vllm` back end: a server that rft starts, hands each round's adapter, and ends."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rft.core.config.model import BackendSettings
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Request
from rft.models.families import recurrent_layers
from rft.models.generation.remote.connection import Connection
from rft.models.generation.remote.vllm_client import (
    RENDERED_PROMPT,
    ServedPolicy,
    VllmClient,
    image_arguments,
    lora_arguments,
)
from rft.models.generation.remote.vllm_process import VllmProcess, find_command
from rft.models.generation.turns import send_away, take_turn
from rft.models.weights import gpu_has_bfloat16, pick_device, pick_dtype

_BASE = "base"
# More requests than vLLM runs at once, so that it never waits for rft.
_IN_FLIGHT = 512
# Each needs a block of recurrent state, and vLLM does not start if it has too few (vllm#49064).
_RECURRENT_SEQUENCES = 128


@dataclass(eq=False, kw_only=True)
class VllmPolicy(ServedPolicy):
    context_length: int
    log: Path

    def __post_init__(self) -> None:
        self.chat.family.check("vllm")
        self._devices = pick_gpus(self.backend)
        self._on_gpu = pick_device(self.model).type == "cuda"
        self._shares_gpu = self._on_gpu and (not self._devices or 0 in self._devices)
        self.use(None)
        self._server: tuple[VllmProcess, VllmClient] | None = None
        self._serving = ""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        if self._shares_gpu:
            take_turn("vllm", self.close)
        return super().generate(requests)

    def release(self) -> None:
        """The server stays up where it has GPUs of its own, or none."""
        send_away("judge")
        if self._shares_gpu:
            self.close()

    def close(self) -> None:
        if self._server:
            (process, client), self._server = self._server, None
            process.stop()
            client.connection.close()

    @property
    def dtype(self) -> str:
        dtype = str(pick_dtype(self.model)).removeprefix("torch.")
        if dtype != "float32" or not self._on_gpu or not self.lora_rank:
            return dtype
        # vLLM's LoRA kernels for GPUs take 16-bit weights only.
        return "bfloat16" if gpu_has_bfloat16() else "float16"

    @contextmanager
    def ready(self) -> Iterator[tuple[VllmClient, str]]:
        if self._server is None or self._serving != self._weights:
            self.close()
            self._server, self._serving = self._start(self._weights), self._weights
        process, client = self._server
        try:
            yield client, client.serve(self._adapter)
        except ServerError as error:
            raise ServerError(f"{error} {process.last_words()}") from None

    def _start(self, weights: str) -> tuple[VllmProcess, VllmClient]:
        environment = {"VLLM_NO_USAGE_STATS": "1"} | dict(os.environ)
        # The socket is private, and a key meant for another server would lock rft out of it.
        environment.pop("VLLM_API_KEY", None)
        if self.lora_rank:
            environment["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "True"
        if self._devices:
            environment["CUDA_VISIBLE_DEVICES"] = visible_devices(self._devices)
        with self.progress.stage("starting vLLM"):
            process = VllmProcess(self._command(weights), environment, self.log, self.backend.startup_timeout)
        return process, VllmClient(
            connection=Connection(self.backend, "backend", socket=process.socket),
            chat=self.chat,
            base=_BASE,
            context_length=self.context_length,
            concurrency=self.backend.concurrency or _IN_FLIGHT,
            seeded=self._on_gpu,
            checks_adapters=self.backend.check_adapter,
            trained_in_4bit=bool(self.model.quantization),
            image_cure="Check model.processor_kwargs and backend.args, or use backend=transformers.",
        )

    def _command(self, weights: str) -> list[str]:
        command = find_command(self.backend.command, required=True)
        # `vllm serve` takes the model as a word of its own, and the server's module takes it as an option.
        command += [weights] if command[-1] == "serve" else ["--model", weights]
        command += ["--enable-prefix-caching", "--disable-uvicorn-access-log"]
        options = {
            "served-model-name": _BASE,
            "max-model-len": self.context_length,
            "gpu-memory-utilization": self.backend.gpu_memory_utilization,
            "dtype": self.dtype,
            # Not the model's own sampling defaults.
            "generation-config": "vllm",
        }
        if self._devices:
            options["tensor-parallel-size"] = len(self._devices) // self.backend.data_parallel
        if self.backend.data_parallel > 1:
            # Each copy would get a front end of its own, and vLLM loads adapters only behind a single one.
            options |= {"data-parallel-size": self.backend.data_parallel, "api-server-count": 1}
        if self.model.quantization:
            options["quantization"] = "bitsandbytes"
        if recurrent_layers(self.chat.config):
            options["max-num-seqs"] = _RECURRENT_SEQUENCES
        if self.chat.vision:
            options["chat-template"] = f"{{{{ {RENDERED_PROMPT} }}}}"
        command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
        if self.lora_rank:
            command += lora_arguments(self.lora_rank)
        if self.model.trust_remote_code:
            command.append("--trust-remote-code")
        command += image_arguments(self.chat, self.model.max_images)
        return [*command, *self.chat.family.vllm_args, *self.backend.args]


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
