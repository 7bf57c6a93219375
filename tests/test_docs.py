import itertools
import re
import shlex
import tomllib
from argparse import ArgumentParser
from pathlib import Path
from string import Template

import openpyxl
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from rft.cli import COMMANDS, main
from rft.loop import schedule
from rft.runs.config.checks import KEYS
from rft.runs.config.compose import changed_values, load_config, prepare_overrides
from scripts import keys_table
from tests.loop import ladder
from tests.scripted import MemorisingTrainer, ScriptedPolicy

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TAKE_A_CONFIG = {"train", "check", "diagnose"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def shell_lines(page):
    """Each line's words, with the page's own variables filled in and redirections left out."""
    variables = {}
    for line in "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines():
        words = shlex.split(Template(line).safe_substitute(variables), comments=True)
        if len(words) == 1 and (assigned := re.fullmatch(r"([A-Z_0-9]+)=(.*)", words[0])):
            variables[assigned[1]] = assigned[2]
        elif words:
            yield list(itertools.takewhile(lambda word: word not in "<>|", words))


def commands(page, *names):
    shown = (words[1:] for words in shell_lines(page) if words[0] == "rft")
    return [words for words in shown if words[0] in names]


def everywhere(*names):
    return [words for page in PAGES for words in commands(page, *names)]


def jobs_of(overrides):
    """Enough of a sweep's jobs to hold each of its values once."""
    parsed = OverridesParser.create().parse_overrides(prepare_overrides(overrides, sweep=True))
    own = [one for one in parsed if not one.key_or_group.startswith("hydra") and not one.is_interval_sweep()]
    choices = [
        list(one.sweep_string_iterator()) if one.is_sweep_override() else [one.get_value_element_as_str()]
        for one in own
    ]
    for index in range(max(map(len, choices))):
        yield [
            f"{one.key_or_group}={values[index % len(values)]}"
            for one, values in zip(own, choices, strict=True)
        ]


@pytest.mark.parametrize("words", everywhere(*TAKE_A_CONFIG), ids=" ".join)
def test_the_commands_shown_compose(words):
    overrides = [word for word in words[1:] if word != "--multirun"]
    for job in jobs_of(overrides) if "--multirun" in words else [overrides]:
        config = load_config(job)
        data = config.data.train or config.data.eval or config.task.database
        assert data or config.diagnose.run or config.from_run


@pytest.mark.parametrize("words", everywhere(*sorted(COMMANDS.keys() - TAKE_A_CONFIG)), ids=" ".join)
def test_the_other_commands_shown_parse(words, monkeypatch):
    class Parsed(Exception):
        pass

    def stop_after(parse):
        def parse_and_stop(parser, argv):
            raise Parsed(parse(parser, argv))

        return parse_and_stop

    for name in ("parse_args", "parse_intermixed_args"):
        monkeypatch.setattr(ArgumentParser, name, stop_after(getattr(ArgumentParser, name)))
    with pytest.raises(Parsed) as parsed:
        main(words)
    for override in getattr(parsed.value.args[0], "overrides", ()):
        assert override.startswith("hydra") or changed_values([override])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_scripts_tests_and_extras_named_exist(page):
    text = page.read_text()
    for path in re.findall(r"\b(?:scripts|tests|rft|conf)/[\w/.-]*\w", text):
        assert (ROOT / path).exists(), path
    for path, test in re.findall(r"\b(tests/[\w/]+\.py)::(\w+)", text):
        assert f"def {test}(" in (ROOT / path).read_text()
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert {one for named in re.findall(r'"\.\[(.*?)\]"', text) for one in named.split(",")} <= extras.keys()
    for program in blocks(page, "python"):
        compile(program, page.name, "exec")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path) if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_pages_that_the_code_names_exist():
    files = (
        path for glob in ("rft/**/*.py", "scripts/**/*.py", "conf/**/*.yaml") for path in ROOT.glob(glob)
    )
    named = {page for path in files for page in re.findall(r"\bdocs/[\w-]+\.md", path.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_table_of_keys_is_current():
    assert keys_table.PAGE.read_text() == keys_table.current_page(), "Run python -m scripts.keys_table"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_keys_named_exist(page):
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    named = set(re.findall(rf"`((?:{sections})\.[a-z_]+)(?:`|=)", page.read_text()))
    assert sorted(named - {*KEYS, "dpo.warmup_steps", "dpo.loss_type", "pairs.jsonl"}) == []


def test_the_proposer_shown_needs_only_its_file_and_its_row(scripted_run, tmp_path, monkeypatch):
    names = dict(vars(schedule))
    exec("".join(blocks(ROOT / "docs" / "architecture.md", "python")), names)
    assert (
        tuple(one for one in names["proposers"] if one is not names["FirstLine"]) == schedule.Waves.proposers
    )
    monkeypatch.setattr(schedule.Waves, "proposers", names["proposers"])
    policy = ScriptedPolicy(
        lambda request, rng: ladder.response(request.messages[-1]["content"]) + "\nAnd so"
    )
    trainer = MemorisingTrainer()
    scripted_run(policy, trainer, **ladder.settings(tmp_path, 3, 3))
    assert len(trainer.jobs[-1]) == 9
    for pair in trainer.jobs[-1]:
        assert pair.chosen[0]["content"] == ladder.response(pair.prompt[-1]["content"])


def test_the_walk_from_a_spreadsheet_to_a_run(tmp_path, monkeypatch, tiny_model, word_embedder, capsys):
    page = ROOT / "docs" / "your-own-data.md"
    monkeypatch.chdir(tmp_path)
    book, things = openpyxl.Workbook(), ["pencil", "ruler", "glue", "tape"]
    book.active.append(["Request", "Items"])
    for one, other in ((one, other) for one in things for other in things):
        book.active.append([f"A {one} and a {other}, please", f"{one}, {other}"])
    book.save("orders.xlsx")
    Path("grader.py").write_text(blocks(page, "python")[0])
    Path("instruction.txt").write_text(blocks(page, "text")[0])

    (_, *keys), *_ = commands(page, "check")
    keys += [f"model.name={tiny_model()}", "backend=transformers"]
    assert main(["check", *keys]) == 0
    assert "accepts 16 of the 16" in capsys.readouterr().out
    assert main(["train", *keys, "data.train_limit=50", "rounds=1"]) == 0
    assert "dpo is round 1" in capsys.readouterr().out
