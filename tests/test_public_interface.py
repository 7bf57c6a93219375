"""`public_interface.txt` lists what is public. A line that goes or changes needs a step in CHANGELOG.md."""

import dataclasses
import inspect
import re
from argparse import ArgumentParser
from collections import ChainMap
from pathlib import Path

import jinja2
import jinja2.meta
import pytest

import rft
from rft.cli import COMMANDS, main
from rft.core.config.schema import Config
from rft.core.prompts import Prompts
from rft.core.results import Comparison, Fixes, Revision, Slice
from rft.memory.records import Entry, Event
from rft.runs.config.checks import _fields
from rft.tasks.kinds import TASKS
from scripts import reflection_agent

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "fixtures" / "public_interface.txt"
PRIVATE = {
    "Memory.correct",
    "Memory.indexed",
    "Memory.purged",
    "Memory.retrieve",
    "Memory.credit",
    "Memory.entries",
    "Memory.adopt",
    "Example.source_keys",
}
# Their fields are public, as what public calls return. Their names and modules are not.
RETURNED = (Comparison, Entry, Event, Fixes, Revision, Slice)
NAMED = [getattr(module, name) for module in (rft, reflection_agent) for name in module.__all__]


def arguments(name, function):
    yield f"{name}()"
    own = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for place, one in enumerate(own):
        position = "" if one.kind is one.KEYWORD_ONLY else f"{place}: "
        yield f"{name}({position}{one.replace(annotation=one.empty)})"


def python_names():
    for public in (*NAMED, *RETURNED):
        name = public.__name__
        if not inspect.isclass(public):
            yield from arguments(name, public)
            continue
        yield name
        fields = dataclasses.fields(public) if dataclasses.is_dataclass(public) else ()
        yield from (f"{name}.{field.name}" for field in fields)
        own = (
            vars(base) for base in public.__mro__ if base.__module__.startswith(("rft", "reflection_agent"))
        )
        for member, value in ChainMap(*map(dict, own)).items():
            if member.startswith("_") or f"{name}.{member}" in PRIVATE:
                continue
            if isinstance(value, property):
                yield f"{name}.{member}"
            elif inspect.isfunction(value) or isinstance(value, classmethod):
                yield from arguments(f"{name}.{member}", getattr(public, member))


def config_keys():
    for key, field, _ in _fields(Config()):
        if key not in ("given", "preset"):
            yield f"key {key}"
            yield from (f"key {key}={choice}" for choice in field.metadata.get("choices", ()))
    yield from (f"key task={name}" for name in ("auto", *TASKS))
    for path in (ROOT / "conf").glob("*/*.yaml"):
        yield f"key {path.parent.name}={path.stem}"


def flags_of(parser):
    for action in parser._actions:
        yield from (
            f"{parser.prog} {flag}" for flag in action.option_strings if "-h" not in action.option_strings
        )
        for inner in action.choices.values() if isinstance(action.choices, dict) else ():
            if isinstance(inner, ArgumentParser):
                yield from (inner.prog, *flags_of(inner))


def commands(monkeypatch):
    parsers = []

    def note(parser, argv):
        parsers.append(parser)
        raise rft.InputError

    for name in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(ArgumentParser, name, note)
    for command in COMMANDS:
        main([command, "--help"])
        yield f"rft {command}"
    yield from (flag for parser in parsers for flag in flags_of(parser))


def templates():
    for name, source in Prompts().sources.items():
        variables = jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(source))
        yield from (f"template {name}", *(f"template {name}: {variable}" for variable in variables))


@pytest.fixture
def interface(monkeypatch):
    return {*python_names(), *config_keys(), *commands(monkeypatch), *templates()}


def test_nothing_public_has_gone_or_changed(interface):
    assert sorted(set(PINNED.read_text().splitlines()) - interface) == []


def test_nothing_becomes_public_by_accident(interface):
    assert sorted(interface - set(PINNED.read_text().splitlines())) == []


def test_every_public_name_is_in_the_manual(interface):
    manual = set(re.findall(r"[\w-]+", " ".join(page.read_text() for page in ROOT.glob("docs/*.md"))))
    # Config keys have a stricter test of their own, and a flag's negation is listed with it.
    lines = (
        line.partition("=")[0].replace("--no-", "--") for line in interface if not line.startswith("key ")
    )
    names = {re.findall(r"[A-Za-z][\w-]*", line)[-1] for line in lines}
    assert sorted(name for name in names if not {name, f"--{name}", f"--no-{name}"} & manual) == []
