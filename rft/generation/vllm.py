"""The `vllm` back end. Prompts and answers travel as tokens, so the server cannot render them differently."""

import math
import os
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import httpx

from rft.config import BackendSettings, ModelSettings
from rft.errors import InputError, ServerError
from rft.generation.chat import ChatFormat
from rft.generation.protocol import Completion, Request
from rft.generation.vllm_process import VllmProcess, find_command
from rft.models import is_adapter, pick_device, pick_dtype
from rft.progress import Progress
from rft.run import CheckpointFolder

_BASE = "base"
_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
# More requests than vLLM runs at once, so that it never waits for rft.
_IN_FLIGHT = 512
# In nats per token. An adapter that moves less than this cannot be told from bfloat16's rounding.
_PROBE_NOISE = 0.1
_PROBE_TOLERANCE = 0.5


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
        if lora_rank:
            _refuse_renamed_layers(chat.config)
        self._model = model
        self._on_gpu = pick_device(model).type == "cuda"
        self._backend = backend
        self._chat = chat
        self._progress = progress
        self._context_length = context_length
        self._lora_rank = lora_rank
        self._log = log
        self._checkpoint: Path | None = None
        self._server: tuple[VllmProcess, httpx.Client] | None = None
        self._weights = ""
        self._adapter: tuple[Path, str] | None = None

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        served = self._ready()
        prompts = [self._chat.encode_prompt(request.messages) for request in requests]
        pool = ThreadPoolExecutor(_IN_FLIGHT)
        try:
            # Neighbours in this order share the most, which suits the prefix cache.
            order = sorted(range(len(requests)), key=prompts.__getitem__)
            pending = {pool.submit(self._complete, served, requests[i], prompts[i]): i for i in order}
            for future in as_completed(pending):
                answers = future.result()
                index = pending[future]
                overflow = [Completion("", "overflow")] * requests[index].n
                yield index, [self._chat.completion(tokens) for tokens in answers] or overflow
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def log_probabilities(self, tokens: Sequence[int]) -> list[float]:
        """Of every token but the first, under the checkpoint in use."""
        return self._score(self._ready(), tokens)

    def count_tokens(self, text: str) -> int:
        return self._chat.count_tokens(text)

    def use(self, checkpoint: Path | None) -> None:
        self._checkpoint = checkpoint

    def release(self) -> None:
        """The server stays up where it has GPUs of its own, or none."""
        shares_gpu = not self._backend.devices or 0 in self._backend.devices
        if self._on_gpu and shares_gpu:
            self.close()

    def close(self) -> None:
        if self._server:
            (process, client), self._server, self._adapter = self._server, None, None
            process.stop()
            client.close()

    def _ready(self) -> str:
        """The name under which the server knows the checkpoint in use."""
        adapter = self._checkpoint if is_adapter(self._checkpoint) else None
        weights = str(self._model.name if adapter else self._checkpoint or self._model.name)
        if self._server is None or weights != self._weights:
            self.close()
            self._start(weights)
        if adapter is None:
            return _BASE
        if self._adapter is None or self._adapter[0] != adapter:
            if self._adapter:
                self._post("unload_lora_adapter", lora_name=self._adapter[1])
                self._adapter = None
            # vLLM caches adapters, and prefixes computed with them, by name.
            name = f"{adapter.parent.name}-{secrets.token_hex(4)}"
            self._post("load_lora_adapter", lora_name=name, lora_path=str(adapter.resolve()))
            self._verify(adapter, name)
            self._adapter = adapter, name
        return self._adapter[1]

    def _start(self, weights: str) -> None:
        command = find_command(self._backend.command, required=True)
        # `vllm serve` takes the model as a word of its own, and the server's module takes it as an option.
        command += [weights] if command[-1] == "serve" else ["--model", weights]
        options = {
            "served-model-name": _BASE,
            "max-model-len": self._context_length,
            "gpu-memory-utilization": self._backend.gpu_memory_utilization,
            "dtype": self.dtype,
            # Not the model's own sampling defaults.
            "generation-config": "vllm",
        }
        command += ["--enable-prefix-caching", "--disable-uvicorn-access-log"]
        environment = {"VLLM_NO_USAGE_STATS": "1"} | dict(os.environ)
        # The socket is private, and a key meant for another server would lock rft out of it.
        environment.pop("VLLM_API_KEY", None)
        if self._lora_rank:
            command.append("--enable-lora")
            options["max-lora-rank"] = next(rank for rank in _LORA_RANKS if rank >= self._lora_rank)
            environment["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "True"
        if self._backend.devices:
            environment["CUDA_VISIBLE_DEVICES"] = visible_devices(self._backend.devices)
            options["tensor-parallel-size"] = len(self._backend.devices)
        if self._model.trust_remote_code:
            command.append("--trust-remote-code")
        command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
        with self._progress.stage("starting vLLM"):
            process = VllmProcess(
                [*command, *self._backend.args], environment, self._log, self._backend.startup_timeout
            )
        # No keep-alive: a connection that the server is just closing would fail a request.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        transport = httpx.HTTPTransport(uds=process.socket, limits=limits)
        client = httpx.Client(
            transport=transport, base_url="http://localhost/v1/", timeout=None, trust_env=False
        )
        self._server, self._weights = (process, client), weights

    @property
    def dtype(self) -> str:
        dtype = str(pick_dtype(self._model)).removeprefix("torch.")
        # vLLM's LoRA kernels for GPUs take 16-bit weights only.
        return "float16" if dtype == "float32" and self._on_gpu else dtype

    def _complete(self, served: str, request: Request, prompt: list[int]) -> list[list[int]]:
        room = self._context_length - len(prompt)
        if room <= 0:
            return []
        # vLLM refuses several greedy samples, which would be equal anyway.
        copies, n = (request.n, 1) if request.temperature == 0 else (1, request.n)
        reply = self._post(
            "completions",
            model=served,
            prompt=prompt,
            n=n,
            max_tokens=min(request.max_tokens, room),
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=0,
            min_p=0,
            repetition_penalty=1,
            # On a CPU, vLLM's engine dies on a seeded request whose prompt it encodes in two chunks.
            seed=request.seed if self._on_gpu else None,
            stop_token_ids=sorted(self._chat.stop_ids),
            return_token_ids=True,
        )
        choices = sorted(reply.json()["choices"], key=lambda choice: choice["index"])
        if any(choice["finish_reason"] not in ("stop", "length") for choice in choices):
            raise ServerError("vLLM gave up on a request. Finished work is kept; run again to go on.")
        return [choice["token_ids"] for choice in choices] * copies

    def _score(self, served: str, tokens: Sequence[int]) -> list[float]:
        reply = self._post(
            "completions", model=served, prompt=tokens, max_tokens=1, temperature=0, prompt_logprobs=0
        )
        scores = reply.json()["choices"][0]["prompt_logprobs"]
        return [score[str(token)]["logprob"] for token, score in zip(tokens[1:], scores[1:], strict=True)]

    def _verify(self, adapter: Path, name: str) -> None:
        """An adapter whose module names do not match loads without an error, and without effect."""
        probe = CheckpointFolder(adapter).probe.read()
        count = len(probe["base"])
        tokens = [int(token) for token in probe["tokens"]]
        adapted, base = (self._score(served, tokens)[-count:] for served in (name, _BASE))
        # Changes are compared, not values, since the trainer's base weights may be 4-bit.
        served = [after - before for after, before in zip(adapted, base, strict=True)]
        trained = [after - before for after, before in zip(probe["adapted"], probe["base"], strict=True)]
        effect, error = math.hypot(*trained) / count**0.5, math.dist(served, trained) / count**0.5
        if error > _PROBE_TOLERANCE * effect + _PROBE_NOISE or (effect and not any(served)):
            raise InputError(
                f"vLLM does not apply {adapter} as it was trained: it should move log-probabilities by "
                f"{effect:.2f} and is off by {error:.2f}. Go on with backend=transformers."
            )

    def _post(self, route: str, **body: Any) -> httpx.Response:
        assert self._server is not None
        process, client = self._server
        try:
            response = client.post(route, json=body)
        except httpx.TransportError as error:
            raise ServerError(
                f"vLLM stopped. Finished work is kept; run again to go on. {process.last_words()}"
            ) from error
        if not response.is_success:
            raise ServerError(
                f"vLLM refused a request to {route}: {response.text[:500]} {process.last_words()}"
            )
        return response


def _refuse_renamed_layers(config: Any) -> None:
    """From some multimodal models the trainer loads the language part alone, and vLLM serves the whole."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    trained = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    if config.get_text_config() is not config and trained not in (config.architectures or [trained]):
        raise InputError(
            f"vLLM names the layers of {config.model_type} models differently from the trainer, and would "
            "ignore the adapter. Use backend=transformers."
        )


def visible_devices(indices: Sequence[int]) -> str:
    """`indices` count among the GPUs that rft itself may see, as a scheduler may have narrowed them."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return ",".join(map(str, indices))
    names = allowed.split(",")
    if not all(0 <= index < len(names) for index in indices):
        raise InputError(
            f"backend.devices={list(indices)}, but only {len(names)} GPUs are visible. Count from 0."
        )
    return ",".join(names[index] for index in indices)
