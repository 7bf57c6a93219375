"""Plain values to a checked `Config`."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rft.core.config.checking import checked
from rft.core.config.schema import Config
from rft.core.config.task import is_server
from rft.core.errors import InputError, nearest
from rft.tasks.kinds import OWNERS, kind_of

GROUP_KEYS = {"task": "name", "backend": "name", "reflector": "kind"}
"""For each Hydra group, the key that its choice sets."""

# Keys are long runs of letters and digits; names are short words.
_VARIABLE = re.compile(r"[A-Za-z0-9]{0,15}(_[A-Za-z0-9]{0,15})*")
_KEY_FLAG = re.compile(r"--(hf[-_]token|api[-_]key)")
_OPEN_SECTIONS = (
    "model.chat_template_kwargs.",
    "model.processor_kwargs.",
    "reflector.chat_template_kwargs.",
    "dpo.extra.",
    "evaluation.sets.",
)


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and not prefix.endswith(_OPEN_SECTIONS):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _fields(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _fields(value, f"{prefix}{field.name}.")
        else:
            yield f"{prefix}{field.name}", field, value


KEYS = tuple(key for key, _, _ in _fields(Config()))
TEXT_KEYS = frozenset(key for key, field, _ in _fields(Config()) if field.type in (str, str | None))


def locate(key: str) -> str:
    """Where a key that the user wrote is kept. One that does not exist is refused."""
    if key in KEYS or (key.startswith(_OPEN_SECTIONS) and not key.startswith("dpo.")):
        return key
    known = [*KEYS, *GROUP_KEYS, "experiment"]
    if key.startswith("dpo."):
        from rft.models.training.arguments import passed_fields, refuse_owned

        name = key.removeprefix("dpo.").removeprefix("extra.")
        refuse_owned(name.partition(".")[0])
        if name.partition(".")[0] in passed_fields():
            return f"dpo.extra.{name}"
        known += [f"dpo.{field}" for field in passed_fields()]
    same_name = [real for real in KEYS if real.endswith(f".{key.rpartition('.')[2]}")]
    within = [real for real in KEYS if real.startswith(f"{key}.")][:1]
    meant = within[0] if within else nearest(key, same_name or known)
    raise InputError(f"There is no config key {key}. Did you mean {meant}?")


def to_config(*layers: Mapping[str, Any]) -> Config:
    """Each layer, nested or with dotted keys, overrides those before it and the defaults."""
    nested: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in _over(nested, dict(flatten(layer)))):
        *sections, name = locate(key).split(".")
        target = nested
        for section in sections:
            target = target.setdefault(section, {})
        target[name] = value
    config = checked(Config, nested)
    for key, field, value in _fields(config):
        _check_choice(key, field.metadata, value)
    for named in (config.model, config.reflector):
        if named.name and named.name.startswith("~"):
            named.name = str(Path(named.name).expanduser())
    config.data.check()
    _check_combinations(config)
    return config


def _over(below: Mapping[str, Any], layer: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A key was named for one server, so it does not pass to another."""
    for section in ("backend", "reflector"):
        if (url := below.get(section, {}).get("url")) and layer.get(f"{section}.url", url) != url:
            yield f"{section}.api_key_env", None
    yield from layer.items()


def refuse_idle_keys(config: Config) -> None:
    """Of a training run that has not begun, once it has inherited what it will."""
    is_default = config.data.train == "builtin:requests" and "data.train" not in config.given
    if is_default and not kind_of(config.task.name).fits_calls:
        raise InputError(
            f"task={config.task.name} needs your problems: give data.train=FILE. Without it the quickstart's "
            "data is used, whose answers are calls."
        )
    wants_start = config.remembers if config.warmup.answers == "auto" else config.warmup.answers
    may_start = wants_start and config.trains and not config.traits.imitates
    may_warm_up = config.warms_up(1) or may_start or config.traits.imitates_answers
    needs = {
        "diagnose.": (False, "`rft diagnose`"),
    } | dict.fromkeys(("warmup.epochs", "warmup.learning_rate"), (may_warm_up, "a warm-up"))
    needs |= {
        f"task.{key}": (key in kind_of(config.task.name).keys, f"task={owner}")
        for key, owner in OWNERS.items()
    }
    for prefix, (is_met, need) in needs.items():
        for key in config.given:
            if key.startswith(prefix) and not is_met:
                raise InputError(f"{key} has an effect only with {need}. Remove it.")


def _check_choice(key: str, rules: Mapping[str, Any], value: Any) -> None:
    if "choices" in rules and value not in rules["choices"]:
        choices = ", ".join("null" if choice is None else str(choice).lower() for choice in rules["choices"])
        raise InputError(f"{key}={value} is not a choice. The choices are {choices}.")


def check_url(url: str, prefix: str) -> None:
    """`prefix` is that of the user's name for it. The message leaves the URL out, since it may hold a key."""
    if not re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", url):
        raise InputError(
            f"{prefix}url must look like http://host:8000/v1, with no user, password or query. "
            "Put a key in RFT_API_KEY."
        )


def _check_combinations(config: Config) -> None:
    reflector = config.reflector
    if not any(
        (config.data.train, config.data.eval, config.diagnose.run, config.from_run, config.task.database)
    ):
        raise InputError("data.train is not set. Name your data, or try experiment=quickstart.")
    if (cap := reflector.max_calls) not in ("auto", None) and not (type(cap) is int and cap >= 0):
        raise InputError(
            f"reflector.max_calls={cap} is no number of calls. Give one, auto, or null for no cap."
        )
    if reflector.kind == "server" and not (reflector.url and reflector.name):
        raise InputError(
            "reflector=server needs reflector.url, and the model's name there as reflector.name."
        )
    if reflector.kind == "batch" and not reflector.name:
        raise InputError("reflector=batch needs reflector.name: the model that will answer the requests.")
    if reflector.answers_later and kind_of(config.task.name).needs_judge:
        raise InputError(
            "task=judge needs each verdict at once, which reflector=batch cannot give. "
            "Use reflector=server or reflector=model."
        )
    if reflector.url and reflector.kind != "server":
        raise InputError("reflector.url needs reflector=server. Add it.")
    if (config.backend.name == "server") != bool(config.backend.url):
        raise InputError("backend=server and backend.url go together. Give both, or neither.")
    for section, server in (("backend", config.backend), ("reflector", reflector)):
        if server.url:
            check_url(server.url, f"{section}.")
        # The config is stored, so a key that was pasted here must get no further.
        if server.api_key_env and not _VARIABLE.fullmatch(server.api_key_env):
            raise InputError(
                f"{section}.api_key_env takes the name of an environment variable, not the key. "
                "Export the key, and name that."
            )
    is_server(config.task.database or "")
    if flag := _KEY_FLAG.search(" ".join([config.backend.command or "", *config.backend.args])):
        raise InputError(f"{flag[0]} would be stored with the run. Remove it; vLLM reads HF_TOKEN by itself.")
    if config.backend.name == "server" and config.trains and not config.lora.enabled:
        raise InputError(
            "A server can be handed only adapters. Remove lora.enabled=false, or use backend=vllm."
        )
    if reflector.kind == "model" and not reflector.name:
        raise InputError("reflector=model needs reflector.name: a Hub id or a folder.")
    if reflector.kind == "self" and (reflector.name or reflector.chat_template_kwargs):
        raise InputError("reflector.name and reflector.chat_template_kwargs need reflector=model. Add it.")
    if config.model.quantization and not config.lora.enabled:
        raise InputError("4-bit weights cannot be trained in full. Remove lora.enabled=false.")
    if config.dpo.batch_size % config.dpo.processes:
        raise InputError(
            "dpo.batch_size counts the pairs of all processes. Make it a multiple of dpo.processes."
        )
    if (config.warmup.traces or config.warmup.file) and (not config.trains or config.traits.imitates):
        raise InputError(f"method={config.method} has no warm-up. Remove the warmup.* keys.")
    if not config.traits.trains and not config.evaluation.with_memory:
        raise InputError(
            f"method={config.method} has nothing else to measure. Remove evaluation.with_memory."
        )
    if config.memory.bank and not config.remembers:
        raise InputError(f"method={config.method} has no memory. Remove memory.bank.")
    if config.model.name is None and (
        not config.data.attempts_key or (config.reflects and reflector.kind == "self")
    ):
        raise InputError(
            "model.name=null works on logged outputs alone. Set data.attempts_key, "
            "and either reflector=model with reflector.name, or method=cases_only."
        )
