import re
import shlex
from pathlib import Path

import openpyxl
import pytest

from rft.cli import main
from rft.compose import load_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match("rft (train|check) ", line)]


@pytest.mark.parametrize(
    "words", [one for page in PAGES for one in commands(page) if "--multirun" not in one], ids=" ".join
)
def test_the_commands_shown_compose(words):
    assert load_config(words[1:]).data.train


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path) if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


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

    ((_, *keys),) = commands(page)
    keys += [f"model.name={tiny_model()}", "backend=transformers"]
    assert main(["check", *keys]) == 0
    assert "accepts 16 of the 16" in capsys.readouterr().out
    assert main(["train", *keys, "data.train_limit=50", "rounds=1"]) == 0
    assert "dpo is round 1" in capsys.readouterr().out
