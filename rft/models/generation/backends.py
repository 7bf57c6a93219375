"""Which back end samples, and the policy on it. Each loads its libraries only when it is chosen."""

from pathlib import Path

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.schema import Config
from rft.core.generation import Policy
from rft.core.progress import Progress
from rft.models.generation.cache import CachedPolicy
from rft.models.generation.chat import ChatFormat


def pick_backend(config: Config) -> str:
    if config.backend.name in ("transformers", "server"):
        return config.backend.name
    from rft.models.generation.remote.vllm_process import find_command
    from rft.models.weights import pick_device

    if config.backend.name == "vllm" or config.backend.command:
        find_command(config.backend.command, required=True)
        return "vllm"
    on_gpu = pick_device(config.model).type == "cuda"
    return (
        "vllm" if on_gpu and find_command(None, required=False) and _vllm_serves(config) else "transformers"
    )


def _vllm_serves(config: Config) -> bool:
    names = (config.model.name, config.reflector.name if config.reflector.kind == "model" else None)
    trusted = config.model.trust_remote_code
    models = (ModelSettings(name=name, trust_remote_code=trusted) for name in names if name)
    return not any(ChatFormat(model).family.vllm_obstacle for model in models)


def make_policy(
    model: ModelSettings,
    backend: BackendSettings,
    chat: ChatFormat,
    progress: Progress,
    *,
    context_length: int,
    lora_rank: int | None,
    log: Path,
) -> Policy:
    if backend.name == "server":
        from rft.models.generation.remote.server import ServerPolicy

        return ServerPolicy(model, backend, chat, progress, lora_rank=lora_rank, folder=log.parent)
    policy: Policy
    if backend.name == "vllm":
        from rft.models.generation.remote.vllm import VllmPolicy

        policy = VllmPolicy(model, backend, chat, progress, lora_rank, context_length=context_length, log=log)
    else:
        from rft.models.generation.local.policy import TransformersPolicy

        chat.family.check("transformers")
        policy = TransformersPolicy(model, backend, chat, progress.say)
    return CachedPolicy(policy, model, backend, chat) if backend.cache else policy
