"""The judge of `task=judge`: the model that the `reflector.*` keys name, without any training."""

from dataclasses import replace

from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.schema import ReflectorSettings
from rft.core.errors import InputError
from rft.tasks.prompted import Judge

_VERDICT_TOKENS, _THINKING_TOKENS = 256, 2048


def open_judge(reflector: ReflectorSettings, policy: ModelSettings) -> Judge:
    """No weights load here. A local judge runs in this process, beside the policy."""
    if reflector.kind == "server":
        from rft.models.generation.remote.endpoint import Endpoint

        # A hosted model may reason without showing it.
        tokens = reflector.max_tokens or _VERDICT_TOKENS + _THINKING_TOKENS
        return Judge(Endpoint(str(reflector.name), reflector, "reflector"), tokens, thinks=True)
    from rft.models.generation.chat import ChatFormat
    from rft.models.generation.local.policy import TransformersPolicy

    model = replace(policy, trust_remote_code=False)
    if reflector.kind == "model":
        model = replace(
            model,
            name=reflector.name,
            chat_template_kwargs=reflector.chat_template_kwargs,
            processor_kwargs={},
            thinks=None,
        )
    if not model.name:
        raise InputError("task=judge needs a model to grade. Name one with reflector=model or server.")
    chat = ChatFormat(model, "reflector.name" if reflector.kind == "model" else "model.name")
    tokens = reflector.max_tokens or _VERDICT_TOKENS + _THINKING_TOKENS * chat.thinks
    return Judge(TransformersPolicy(model, BackendSettings(), chat, lambda _: None), tokens, chat.thinks)
