"""Data in the shapes of public sets. `files/` has one small file for each kind."""

import csv
import json
from pathlib import Path

import pytest

from rft.core.errors import InputError
from rft.runs.config.compose import load_config
from rft.runs.planning.problems import Problems

FILES = Path(__file__).with_name("files")


class Read:
    def __init__(self, path, task, **keys):
        given = {f"data.{key}": value for key, value in keys.items()}
        problems = Problems.of(load_config({"task": task, "data.train": str(path)} | given), grades=False)
        self.task, self.notes, self.builder = (
            problems.task,
            "\n".join(problems.splits.notes),
            problems.prompt_builder,
        )
        self.examples = sorted(
            problems.everything, key=lambda one: int(one.origin.replace(":", " ").split()[-1])
        )
        self.first = self.examples[0]
        self.turns = [turn["content"] for turn in self.builder.bare(self.first)]
        self.gold = self.task.gold(self.first)

    def accepts(self, response):
        return self.task.grade(self.first, response).correct


@pytest.mark.parametrize(
    ("name", "task", "asked", "gold"),
    [
        ("answer-list-as-text.jsonl", "exact", "Which season follows summer?", "autumn"),
        (
            "bigbench-target-scores.json",
            "choice",
            "Which tool drives a nail?\nA. saw\nB. hammer\nC. file",
            "B",
        ),
        ("category-taken-as-answer.csv", "exact", "How many legs has a spider?", "Eight"),
        ("choice-several-answers.jsonl", "choice", "C. tin\nD. wool", "A, C"),
        ("history-column-dropped.json", "exact", "My bicycle is green.\nNoted.\nWhat colour is it?", "green"),
        ("kto-flag-as-answer.jsonl", "exact", "What is a young sheep called?", "lamb"),
        ("multi-label.csv", "labels", "the lid was cracked.", "damage; delivery"),
        (
            "nested-question-as-json.jsonl",
            "choice",
            "\nWhere is milk kept cold?\nA. oven\nB. fridge\nC. drawer",
            "B",
        ),
        (
            "no-column-names.tsv",
            "math",
            "6 rolls each. How many rolls are there?",
            "The answer is \\boxed{24}.",
        ),
        ("one-row-stops-file.csv", "choice", "A. feather\nB. brick\nC. leaf", "B"),
        ("option-letters-doubled.jsonl", "choice", "A. 18\nB. 27\nC. 30\nD. 36", "B"),
        ("options-from-zero.csv", "choice", "A. heron\nB. otter\nC. trout\nD. newt", "A"),
        ("system-column-dropped.csv", "exact", "Give the opposite of the word.\ncold", "hot"),
        ("text-part-named-value.jsonl", "exact", 'What is the plural of "goose"?', "geese"),
        ("think-in-reference.jsonl", "exact", "Which day is two days after Monday?", "Wednesday"),
    ],
)
def test_a_file_gives_its_problem(name, task, asked, gold):
    read = Read(FILES / name, task)
    assert "\n".join(read.turns).endswith(asked)
    assert read.gold == gold and read.accepts(gold)


@pytest.mark.parametrize(
    ("name", "task", "complaint"),
    [
        ("decimal-comma.csv", "math", r"csv:2.*'12,5' may have a decimal comma"),
        ("index-read-as-option-text.jsonl", "choice", "texts or positions.*data.answer_form=from_0"),
        ("tool-call-answer-dropped.jsonl", "exact", "tool call"),
    ],
)
def test_what_cannot_be_read_for_sure_is_named(name, task, complaint):
    with pytest.raises(InputError, match=complaint):
        Read(FILES / name, task)


def test_the_key_settles_a_doubt():
    assert Read(FILES / "index-read-as-option-text.jsonl", "choice", answer_form="from_0").gold == "C"
    assert Read(FILES / "index-read-as-option-text.jsonl", "choice", answer_form="text").gold == "B"
    assert Read(FILES / "multi-label.csv", "labels", answer_form="as_written").gold == "delivery;damage"
    assert Read(FILES / "decimal-comma.csv", "math", answer_form="as_written").first.answer == "12,5"
    comma = Read(FILES / "decimal-comma.csv", "math", answer_form="decimal_comma")
    assert [comma.accepts(one) for one in ("12.5", "12,5", "5,12")] == [True, True, False]


def test_several_answers_must_all_be_given():
    options, labels = (
        Read(FILES / "choice-several-answers.jsonl", "choice"),
        Read(FILES / "multi-label.csv", "labels"),
    )
    assert (
        "all correct options" in options.turns[0] and "Labels: billing, damage, delivery." in labels.turns[0]
    )
    for right in ("C and A", "AC", "The correct answers are A and C.", "A. copper\nC. tin", "copper, tin"):
        assert options.accepts(right), right
    assert not any(map(options.accepts, ("A", "A or C", "A, B, C", "A, not C", "A, C. Or maybe B.")))
    assert all(map(labels.accepts, ("damage;delivery", "Delivery and damage.", '["delivery", "damage"]')))
    assert not any(map(labels.accepts, ("damage", "damage or delivery", "billing; damage; delivery")))


def test_what_was_decided_or_left_out_is_said():
    aliases = Read(FILES / "answer-list-as-text.jsonl", "exact")
    assert aliases.accepts("fall") and "any one of its items" in aliases.notes
    rated = Read(FILES / "kto-flag-as-answer.jsonl", "exact")
    assert "foal" not in [one.answer for one in rated.examples] and "jsonl:2 is left out" in rated.notes
    calls = Read(FILES / "tool-call-turn-dumped.jsonl", "exact")
    assert "jsonl:1 is left out: its conversation has a tool call" in calls.notes and "{" not in calls.gold
    stray = Read(FILES / "one-row-stops-file.csv", "choice")
    assert len(stray.examples) == 7 and "csv:6 is left out: the answer 'withdrawn'" in stray.notes
    bare = Read(FILES / "no-column-names.tsv", "math")
    assert len(bare.examples) == 8 and "has no column names" in bare.notes
    assert Read(FILES / "think-in-reference.jsonl", "exact").first.solution.startswith("One day on")
    assert "'Incorrect Answers'" in Read(FILES / "category-taken-as-answer.csv", "exact").notes
    assert "Only task=choice shows them" in Read(FILES / "option-letters-doubled.jsonl", "exact").notes
    assert Read(FILES / "system-column-dropped.csv", "exact", system_key="none").first.context == ()


def rows_file(tmp_path, suffix, make):
    rows, path = [make(f"Which is number {n}?") for n in range(8)], tmp_path / f"rows.{suffix}"
    if suffix == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        cells = [[json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows]
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *cells])
    return path


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("columns", "gold"),
    [
        ({"mc1_targets": {"choices": ["x", "y", "z"], "labels": [0, 1, 0]}}, "B"),
        ({"options": [{"text": t, "correct": t != "y"} for t in "xyz"]}, "A, C"),
        ({"choices": {"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "answerKey": "2"}, "B"),
        ({"ending0": "x", "ending1": "y", "ending2": "z", "label": 0}, "A"),
        ({"answerA": "x", "answerB": "y", "answerC": "z", "label": 3}, "C"),
        ({"options": "a ) x , b ) y , c ) z", "answer": "c"}, "C"),
        ({"options": ["(a) x", "(b) y", "(c) z"], "answer": ["A", "B"]}, "A, B"),
        ({"options": ["x", "y", "z"], "answers": ["x", "z"]}, "A, C"),
        ({"options": ["x", "y", "z"], "answer": [0, 2]}, "A, C"),
    ],
    ids=str,
)
def test_options_in_other_layouts(tmp_path, suffix, columns, gold):
    read = Read(rows_file(tmp_path, suffix, lambda question: {"question": question} | columns), "choice")
    assert (read.turns[-1], read.gold) == ("Which is number 0?\nA. x\nB. y\nC. z", gold)


def test_options_without_column_names(tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        "".join(f"Name number {n}.,x,y,z,{'AB'[n % 2]}\n" for n in range(8))
    )
    assert Read(path, "choice").turns[-1] == "Name number 0.\nA. x\nB. y\nC. z"


def test_a_topic_is_not_taken_beside_a_column_called_an_answer(tmp_path):
    path = rows_file(
        tmp_path, "csv", lambda question: {"question": question, "class": "a", "Short Answer": "b"}
    )
    with pytest.raises(InputError, match="could be the answer: class, Short Answer"):
        Read(path, "exact")


@pytest.mark.parametrize(("column", "note"), [("hint", "not shown 'hint'"), ("tools", "tool calls")])
def test_a_part_of_the_problem_is_not_dropped_in_silence(tmp_path, column, note):
    assert (
        note
        in Read(
            rows_file(tmp_path, "csv", lambda q: {"question": q, column: "x", "answer": "b"}), "exact"
        ).notes
    )


def test_a_comma_within_labels_parts_nothing(tmp_path):
    labels = iter(["Home, Garden", "Home", "Toys, Games", "Food"] * 2)
    read = Read(
        rows_file(tmp_path, "csv", lambda question: {"text": question, "label": next(labels)}), "labels"
    )
    assert read.gold == "Home, Garden" and "one label" in read.turns[0]
