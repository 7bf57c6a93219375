"""A folder may come from a stranger, and can name code. Only what this user has run before runs unasked.

What was run is noted by its hash in the user's own state folder, which no run can bring along.
"""

import contextlib
import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from rft.core.config.schema import Config
from rft.core.config.task import is_server
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.core.process import TRUST_VARIABLE
from rft.runs.store.folder import RunFolder
from rft.runs.store.inventory import checksum
from rft.runs.store.paths import FUNCTION_KEYS, function_file
from rft.tasks.kinds import kind_of


@dataclass(frozen=True)
class Code:
    key: str
    """The config key that names it."""
    description: str
    names: tuple[str, ...]
    """It is known if one of these is."""


def named_code(config: Config, folder: Path | None = None) -> Iterator[Code]:
    """`folder` is the one that the config came from."""
    for key in FUNCTION_KEYS:
        if not (function := getattr(config.task, key.removeprefix("task."))):
            continue
        file = function_file(function)
        # Its place stands for it too, so that the user's own edits need no flag; but not within the folder.
        is_outside = file and not (folder and file.is_relative_to(folder.resolve()))
        places = [str(file)] if is_outside else [] if file else [function]
        name = function.replace(":", ".").rpartition(".")[2]
        known = [digest(one, name) for one in (*places, *([checksum(file)] if file else ()))]
        yield Code(key, f"the function {function} of {key}" + f", in {file}" * bool(file), tuple(known))
    if is_server(database := config.task.database or ""):
        yield Code("task.database", f"queries on {database}, with your password", (digest(database),))
    for key, words in (("backend.command", config.backend.command), ("backend.args", config.backend.args)):
        if words:
            yield Code(key, f"vLLM with {key}={words}", (digest(key, words),))
    if set_up := config.dpo.accelerate_config:
        place = Path(set_up).resolve()
        yield Code("dpo.accelerate_config", f"the launchers that {place} names", (digest(str(place)),))
    if config.model.trust_remote_code:
        models = [name for name in (config.model.name, config.reflector.name) if name]
        places = [str(Path(name).resolve()) if Path(name).exists() else name for name in models]
        yield Code("model.trust_remote_code", f"the own code of {' and '.join(models)}", (digest(*places),))
    for section, server in (("backend", config.backend), ("reflector", config.reflector)):
        if server.url:
            secret = (
                f"the secret in ${server.api_key_env}" if server.api_key_env else "your key, if one is set"
            )
            description = f"requests to {server.url}, with the problems and {secret}"
            # A judge is asked wherever the grader runs.
            grades = section == "reflector" and kind_of(config.task.name).needs_judge
            yield Code(
                "task.judge" if grades else f"{section}.url",
                description,
                (digest(server.url, server.api_key_env),),
            )


def launcher_code(launcher: Mapping[str, Any] | None) -> list[Code]:
    """Hydra makes whatever class a launcher's config names, and SLURM runs its set-up lines."""
    if launcher is None:
        return []
    text = json.dumps(launcher, sort_keys=True)
    is_plugin = text.count("_target_") == 1 and str(launcher.get("_target_")).startswith("hydra_plugins.")
    is_plain = is_plugin and not any(map(launcher.get, ("setup", "srun_args", "additional_parameters")))
    return [] if is_plain else [Code("hydra/launcher", f"the launcher {text}", (digest(text),))]


def note_as_run(codes: Iterator[Code] | list[Code]) -> None:
    # Without a place to note it, the cost is a flag later on.
    with contextlib.suppress(OSError):
        for name in (name for code in codes for name in code.names):
            _notes().mkdir(parents=True, exist_ok=True)
            (_notes() / name).touch()


def refuse_strange_code(run: RunFolder, config: Config, given: Collection[str] = (), only: str = "") -> None:
    """`config` came from `run`, but for the keys that the user has just `given`.

    `only` is how the keys begin whose code the caller is about to run.
    """
    given = [*given, *["task.judge"] * ("reflector.url" in given)]
    codes = [one for one in named_code(config, run.path) if one.key not in given and one.key.startswith(only)]
    refuse_unknown(run.path, codes)


def refuse_unknown(folder: Path, codes: list[Code]) -> None:
    unknown = [code for code in codes if not any((_notes() / name).exists() for name in code.names)]
    if unknown and os.environ.get(TRUST_VARIABLE) != "1":
        listed = "".join(f"  {code.description}\n" for code in unknown)
        raise InputError(
            f"{folder} names code that you have not run before. With your permissions, this would run:\n"
            f"{listed}If you trust it, add --trust-code, or from Python set {TRUST_VARIABLE}=1."
        )
    note_as_run(codes)


def _notes() -> Path:
    return user_state_path("rft") / "trusted"
