"""What a run was started with, so that going on with it is never a silently different experiment."""

import dataclasses
import hashlib
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml

from rft.core.config.model import ServerSettings
from rft.core.config.schema import Config
from rft.core.disk.files import write_lines
from rft.core.errors import InputError
from rft.core.identity import digest
from rft.core.prompts import LESSONS_TEMPLATE, Prompts, TemplateFault, fault_in
from rft.core.results import FORMAT
from rft.core.tools.calls import tools_of
from rft.core.types import Example, Tool, images_of
from rft.data.parsing.problem_ids import shared_system
from rft.data.splits import SPLITS, Splits
from rft.runs.config.checks import flatten, to_config
from rft.runs.config.inheriting import values_of
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.plan import Plan
from rft.runs.planning.problems import Problems
from rft.runs.store import migrate
from rft.runs.store.folder import RunFolder
from rft.runs.store.grader_files import grader_fingerprints
from rft.runs.store.inventory import forget, inventory_of, update_inventory
from rft.runs.store.paths import anchored, is_same, started_in
from rft.tasks.prompted import reword, users_instruction
from rft.tasks.protocol import preface_sources, restore_prefaces

_LIBRARIES = ("rft", "torch", "transformers", "trl", "peft", "lancedb", "sentence-transformers", "vllm")

# Keys that change how far or how fast a run goes, and not what it is.
_FREE_KEYS = (
    *("rounds", "tracker", "given", "preset", "model.device", "task.edited", "reflector.max_calls"),
    *(
        f"dpo.{key}"
        for key in ("pack", "token_budget", "activation_checkpointing", "processes", "accelerate_config")
    ),
    *(f"reflector.{field.name}" for field in dataclasses.fields(ServerSettings)),
)
# The data's files are judged by their content.
_PLACES = (
    *("run_dir", "task.notes"),
    *(f"data.{key}" for key in (*SPLITS, "worked", "feedback", "image_root", "eval_image_root")),
)
# Of those that every release has written.
_LAST_KEY = "dpo.pack"


def may_change(key: str) -> bool:
    return key in _FREE_KEYS or key.startswith("backend.")


def open_run(run: RunFolder, config: Config, limits: TokenLimits, notes: list[str]) -> str:
    """Start the run, or check that it is this one. Returns its id."""
    splits = limits.problems.splits
    fingerprints, grader = _data_fingerprints(splits), grader_fingerprints(config.task)
    fingerprints["the instruction"] = digest(limits.problems.task.instruction)
    revision = limits.chat.revision if limits.chat else None
    # A run that failed before it had sampled anything may be started again with the cure applied.
    if run.has_begun():
        stored = _stored(run)
        manifest = stored.manifest(worded=True)
        before = {"task.notes": digest([])} | manifest["fingerprints"]
        before |= {"the model's revision": manifest["model_revision"]}
        changes = changed_settings(to_config(stored_values(run)), config)
        if not changes and not config.task.edited:
            _refuse_changed_grader(run, stored.grader(config.task, sorted(grader.values())), grader)
        changes += _changed_templates(manifest, limits.problems.prompts)
        if config.most_rounds < run.rounds_begun():
            changes.append(f"rounds: {run.rounds_begun()} begun -> {config.most_rounds}")
        refuse_changes(run, "experiment", changes, before, fingerprints | {"the model's revision": revision})
        if limits.plan.sampled_in_4bit and config.backend.name == "server":
            raise InputError(
                "A server samples its own weights, and rft 4-bit ones, so the arms would not compare. "
                "Go on with backend=auto, or use a new run_dir."
            )
        typed = _typed_values(run)
        here, now = anchored(typed, run.path, manifest["started_in"]), values_of(config)
        config = to_config(now, {key: typed[key] for key in typed if is_same(key, here[key], now.get(key))})
        manifest |= {"grader": sorted(grader.values()), "prompts": limits.problems.prompts.replaced}
        manifest |= {"faulty_templates": [], "started_in": manifest["started_in"] or started_in(run.path)}
        inventory_of(run).write(migrate.inventory(run))
        stored.rewrite(limits.plan)
        if manifest != run.manifest.read():
            run.manifest.write(manifest)
    else:
        manifest = {
            "format": FORMAT,
            "id": secrets.token_hex(6),
            "versions": {
                name: one.version for name in _LIBRARIES for one in [*metadata.distributions(name=name)][:1]
            },
            "model_revision": revision,
            "started_in": started_in(run.path),
            "fingerprints": fingerprints,
            "grader": sorted(grader.values()),
            "faulty_templates": [],
            # So that the run can answer questions when the files that these came from are gone.
            "instruction": limits.problems.task.instruction,
            "users_instruction": users_instruction(config.task),
            "prefaces": preface_sources(limits.problems.task),
            "prompts": limits.problems.prompts.replaced,
            "lessons_template": limits.problems.prompts.sources[LESSONS_TEMPLATE],
            "system": shared_system(limits.problems.everything),
            "tools": shared_tools(limits.problems),
        }
        run.manifest.write(manifest)
        run.plan.write(limits.plan)
        for name in SPLITS:
            run.split(name).write(getattr(splits, name))
        if splits.earlier:
            run.split("earlier").write(splits.earlier)
        run.split("unasked").remove()
        run.definitions.remove()
        if splits.unasked:
            run.split("unasked").write(splits.unasked)
        if splits.definitions:
            run.definitions.write(splits.definitions)
        run.write_notes(notes)
    config = replace(config, task=replace(config.task, edited=False))
    write_lines(run.config, [yaml.safe_dump(dataclasses.asdict(config), sort_keys=False, allow_unicode=True)])
    return manifest["id"]


def _refuse_changed_grader(run: RunFolder, before: list[str], now: dict[str, str]) -> None:
    if before != sorted(now.values()):
        places = [place for place in now if now[place] not in before] or now
        raise InputError(
            f"The grader has changed since {run.path} began: {', '.join(places)}. The run's stored verdicts "
            "are the old one's. Restore it, or use a new run_dir. If the edit changes no verdict, go on with "
            "task.edited=true."
        )


def _changed_templates(manifest: dict[str, Any], prompts: Prompts) -> Iterator[str]:
    """One that was at fault may be mended."""
    before, now = manifest["prompts"], prompts.replaced
    for name in before | now:
        was_faulty = name in before and (name in manifest["faulty_templates"] or fault_in(name, before[name]))
        if before.get(name) != now.get(name) and not was_faulty:
            yield f"the prompts folder: its content differs, in {name}.jinja"


@contextmanager
def noting_faulty_template(run: RunFolder) -> Iterator[None]:
    """So that the run goes on once a template that only some rows upset is mended."""
    try:
        yield
    except TemplateFault as fault:
        run.manifest.write(run.manifest.read() | {"faulty_templates": [fault.template]})
        raise


def as_first_asked(run: RunFolder, config: Config, splits: Splits | None) -> Problems:
    """A run goes on in its own words, however a later rft words the shipped templates."""
    problems = Problems.of(config, splits)
    if run.has_begun():
        manifest = read_manifest(run, worded=True)
        restore_prefaces(problems.task, manifest.get("prefaces"))
        if users_instruction(config.task) == manifest["users_instruction"]:
            reword(problems.task, manifest["instruction"])
        if LESSONS_TEMPLATE not in problems.prompts.replaced:
            problems.prompts.put(LESSONS_TEMPLATE, manifest["lessons_template"], run.manifest.path)
    return problems


def stored_plan(run: RunFolder, *, with_limits: bool = True) -> Plan:
    """Who needs no limits on tokens says so, since a migration may load a tokenizer for them."""
    return _stored(run).plan(with_limits)


def shared_tools(problems: Problems) -> list[Tool]:
    """Those that every problem is offered."""
    offered = (tools_of(problems.prompt_builder.bare(example)) for example in problems.everything)
    first = next(offered, [])
    return first if first and all(tools == first for tools in offered) else []


def stored_values(run: RunFolder) -> dict[str, Any]:
    """The run's config, by dotted key, with paths that lead from the current folder."""
    if not run.manifest.exists():
        run.refuse_lost_manifest()
        raise InputError(f"{run.path} is not a run folder: it has no config.yaml and manifest.json.")
    start = read_manifest(run)["started_in"]
    return anchored(_typed_values(run), run.path, start) | {"run_dir": str(run.path)}


def _typed_values(run: RunFolder) -> dict[str, Any]:
    """Hydra never reads them, so `${` in one stays text."""
    try:
        values = dict(flatten(migrate.config(yaml.safe_load(run.config.read_text(encoding="utf-8-sig")))))
    except FileNotFoundError:
        raise InputError(f"{run.config} is missing. Restore it from a copy.") from None
    except (yaml.YAMLError, AttributeError, UnicodeDecodeError):
        values = {}
    # Cut short, it would still be YAML, and the defaults would fill the gap.
    if _LAST_KEY not in values:
        raise InputError(f"{run.config} is damaged or cut short. Restore it from a copy.")
    return values


def stored_splits(run: RunFolder) -> Splits:
    train, validation, held_out, earlier = (list(run.split(name)) for name in (*SPLITS, "earlier"))
    return Splits(
        train=train,
        validation=validation,
        eval=held_out,
        earlier=earlier,
        definitions=list(run.definitions),
        unasked=list(run.split("unasked")),
    )


def read_manifest(run: RunFolder, *, worded: bool = False) -> dict[str, Any]:
    """Who needs the prompts' wording says so, since a migration may load a tokenizer for it."""
    return _stored(run).manifest(worded)


def _stored(run: RunFolder) -> migrate.StoredRun:
    return migrate.stored_run(run, lambda: _typed_values(run))


def changed_settings(old: Config, new: Config, ignored: Collection[str] = _PLACES) -> list[str]:
    """A line for each difference that makes another experiment; by default, but for where the files are."""
    before, now = values_of(old), values_of(new)
    return [
        f"{key}: {before.get(key)} -> {now.get(key)}"
        for key in before | now
        if not is_same(key, before.get(key), now.get(key)) and not may_change(key) and key not in ignored
    ]


def refuse_changes(run: RunFolder, kind: str, changes: list[str], before: dict, now: dict) -> None:
    """`before` and `now` are fingerprints."""
    edited = [f"{name}: its content differs" for name in before if before[name] not in (None, now.get(name))]
    if listed := "".join(f"  {change}\n" for change in changes + edited):
        raise InputError(
            f"{run.path} holds a different {kind}:\n{listed}Use a new run_dir for this one. "
            f"To go on with that one, on its own copy of the data: {run.resume_command}"
        )


@contextmanager
def rewriting(run: RunFolder, paths: Iterable[Path]) -> Iterator[None]:
    """For taking rows out of these files on purpose, under the run's lock."""
    manifest: dict[str, Any] = run.manifest.read() | {"rewritten": True}
    with suppress(InputError):
        manifest |= _stored(run).worked_out_from_rows()
    run.manifest.write(manifest)
    inventory_of(run).write(listed := migrate.inventory(run))
    # Any other, such as the server's log, goes on changing.
    names = tuple(name for name in map(run.name_of, paths) if name in listed)
    forget(run, names)
    yield
    manifest["fingerprints"] = manifest.get("fingerprints", {}) | _data_fingerprints(stored_splits(run))
    run.manifest.write(manifest)
    update_inventory(run, names)


def _data_fingerprints(splits: Splits) -> dict[str, str]:
    found = {f"data.{name}": _fingerprint(getattr(splits, name)) for name in SPLITS[1:]}
    # The questions that a model writes come later, and are the run's own.
    found["data.train"] = _fingerprint(
        [*(one for one in splits.train if not one.model_written), *splits.unasked]
    )
    return found | {"task.notes": digest([(one.term, one.text) for one in splits.definitions])}


def _fingerprint(examples: list[Example]) -> str:
    content = hashlib.sha256()
    for row in examples:
        # Named one by one, so that a field added later leaves stored fingerprints valid.
        context = [
            {key: turn.get(key) for key in ("role", "content", "tools") if key in turn}
            for turn in row.context
        ]
        shown = (row.question, context, row.options, row.answer, row.solution, row.aliases)
        # The id covers the images' pixels, and their paths change when the folder moves.
        seen = (row.id,) if row.images or images_of(row.context) else ()
        worked = (row.response,) if row.response else ()
        content.update(digest(*shown, row.group, row.attempts, row.columns, *seen, *worked).encode())
    return content.hexdigest()[:16]
