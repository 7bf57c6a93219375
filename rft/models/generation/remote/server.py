"""The `server` back end: a vLLM server that the user runs. rft leaves it as it found it."""

import secrets
import shlex
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from rft.core.config.model import ModelSettings
from rft.core.errors import InputError
from rft.models.checkpoint import CheckpointFolder
from rft.models.generation.remote.connection import Connection, RefusalError
from rft.models.generation.remote.vllm_client import (
    ADAPTER_PREFIX,
    ServedPolicy,
    VllmClient,
    image_arguments,
    lora_arguments,
)
from rft.models.weights import outline

# Enough to fill a server, and few enough that no request waits out its time in the queue.
_IN_FLIGHT = 128
# Strict enough to tell an adapter from that of the round before.
_SAME_ADAPTER = 0.1


@dataclass(eq=False, kw_only=True)
class ServerPolicy(ServedPolicy):
    folder: Path
    """Where the adapters will be, and so where the server must be able to read."""

    def __post_init__(self) -> None:
        self.use(None)
        self._client: VllmClient | None = None
        self._serving = ""
        self._borrowed: dict[Path, str] = {}

    def release(self) -> None:
        """The server's GPUs are not rft's to free."""

    def close(self) -> None:
        if self._client:
            client, self._client, self._borrowed = self._client, None, {}
            client.unload()
            client.connection.close()

    def ready(self) -> nullcontext[tuple[VllmClient, str]]:
        if self._client is None or self._serving != self._weights:
            self.close()
            self._client, self._serving = self._connect(self._weights), self._weights
        client, adapter = self._client, self._adapter
        if adapter not in self._borrowed:
            try:
                return nullcontext((client, client.serve(adapter)))
            except RefusalError as refusal:
                assert adapter is not None
                self._borrowed[adapter] = self._find_served(client, adapter, refusal)
        return nullcontext((client, self._borrowed[adapter]))

    def _connect(self, weights: str) -> VllmClient:
        connection = Connection(self.backend, "backend")
        try:
            card = self._find_model(connection, weights)
            context = card.get("max_model_len") or self.chat.context_length
            images = shlex.join(image_arguments(self.chat, self.model.max_images))
            cramped = (
                f"The server takes {context:,} tokens, so some prompts are skipped or their answers cut "
                "short. Raise its --max-model-len."
            )
            client = VllmClient(
                connection=connection,
                chat=self.chat,
                base=card["id"],
                context_length=context,
                concurrency=self.backend.concurrency or _IN_FLIGHT,
                # It may run on a CPU, and its samples are not reproducible anyway.
                seeded=False,
                checks_adapters=self.backend.check_adapter,
                trained_in_4bit=bool(self.model.quantization),
                image_cure=f"Start it with {images} and the model's own chat template.",
                on_cramped=lambda: self.progress.say(cramped),
            )
            if self.lora_rank and self._adapter is None:
                self._try_adapter(client, self.lora_rank)
        except BaseException:
            connection.close()
            raise
        return client

    def _find_model(self, connection: Connection, weights: str) -> dict[str, Any]:
        try:
            cards = [card for card in connection.models() if card.get("id") and not card.get("parent")]
        except RefusalError as refusal:
            raise connection.wrong_address(f"lists no models ({refusal.quote})") from None
        for card in cards:
            names = (str(card.get(key)) for key in ("root", "id"))
            # Every round's weights are in a folder of one name.
            if any(_same_model(name, weights, by_name=weights == self.model.name) for name in names):
                return card
        served = ", ".join(sorted({str(card.get("root") or card["id"]) for card in cards})) or "no model"
        if weights != self.model.name:
            raise InputError(
                f"{connection.who} serves {served}, and can be handed only adapters, not the whole weights "
                f"in {weights}. Start it on that folder, or use backend=vllm."
            )
        raise InputError(
            f"{connection.who} serves {served}, not {weights}. Serve that, or change model.name. If it "
            "serves a merged export, choose one of the dpo arms; the others need the base model. If it "
            f"serves these very weights, start it with --served-model-name {shlex.quote(weights)}."
        )

    def _try_adapter(self, client: VllmClient, rank: int) -> None:
        """So that a server which cannot take the first round's adapter does not cost that round."""
        trial = self.folder / f".trial-{secrets.token_hex(4)}"
        try:
            if _write_empty_adapter(trial, self.chat.config, self.model, rank):
                client.serve(trial)
                client.unload()
        except RefusalError as refusal:
            raise InputError(self._cannot_load(client, refusal, self.folder)) from None
        finally:
            shutil.rmtree(trial, ignore_errors=True)

    def _find_served(self, client: VllmClient, adapter: Path, refusal: RefusalError) -> str:
        """A server that loads no adapters may have been started with this one, from any path."""
        errors = {}
        for card in client.connection.models():
            name = str(card.get("id"))
            # Those of another rft go when it ends.
            if card.get("parent") and not name.startswith(ADAPTER_PREFIX):
                with self.progress.stage("checking the server's adapter"):
                    fit = client.fit(adapter, name)
                # An export has no probe, and is known by its folder's name. Every run's adapter has the same.
                is_named = _same_model(str(card.get("root")), str(adapter), by_name=_is_export(adapter))
                if fit.within(_SAME_ADAPTER) if fit else is_named:
                    errors[name] = fit.error if fit else 0
        if not errors:
            raise InputError(
                f"{self._cannot_load(client, refusal, adapter)} Or serve this adapter alone, with "
                f"--enable-lora --lora-modules {shlex.quote(f'mine={adapter.resolve()}')}."
            )
        name = min(errors, key=errors.__getitem__)
        self.progress.say(f"The server already has this adapter, as {name}.")
        return name

    def _cannot_load(self, client: VllmClient, refusal: RefusalError, place: Path) -> str:
        if "No adapter found" in refusal.reason or "Permission denied" in refusal.reason:
            cure = f"It must read {place.resolve()} under that path. Use a file system that both share."
        else:
            flags = shlex.join(lora_arguments(self.lora_rank or 16))
            cure = (
                f"Start it with VLLM_ALLOW_RUNTIME_LORA_UPDATING=True in its environment and with {flags}; "
                "with data parallelism, also --api-server-count 1."
            )
        return f"{client.connection.who} cannot load adapters ({refusal.quote}). {cure}"


def _is_export(adapter: Path) -> bool:
    return (adapter / "rft-export.json").exists()


def _same_path(one: str, other: str) -> bool:
    return Path(one).resolve() == Path(other).resolve()


def _same_model(served: str, wanted: str, *, by_name: bool) -> bool:
    """`by_name`: on another machine a model is in another folder, or in the Hub's cache."""

    def name(source: str) -> str:
        cached = (part.split("--", 2)[-1] for part in Path(source).parts if part.startswith("models--"))
        return next(cached, Path(source).name).casefold()

    return _same_path(served, wanted) or (by_name and name(served) == name(wanted))


def _write_empty_adapter(folder: Path, config: Any, settings: ModelSettings, rank: int) -> bool:
    """Zeros for one layer, if there is one. It must be sound: a failed load can upset vLLM's workers."""
    from safetensors.torch import save_file

    model = outline(config, settings)
    linear = {layer for layer in model.get_decoder().modules() if isinstance(layer, torch.nn.Linear)}
    layers = {name: layer for name, layer in model.named_modules() if layer in linear}
    if not layers:
        return False
    # vLLM fuses most of the others.
    name = min(layers, key=lambda name: not name.endswith("o_proj"))
    shapes = {"A": (rank, layers[name].in_features), "B": (layers[name].out_features, rank)}
    folder.mkdir(parents=True)
    save_file(
        {f"base_model.model.{name}.lora_{half}.weight": torch.zeros(shape) for half, shape in shapes.items()},
        folder / "adapter_model.safetensors",
    )
    lora = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": [name.rpartition(".")[2]]}
    CheckpointFolder(folder).adapter_config.write(lora)
    return True
