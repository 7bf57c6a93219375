import json

import pytest

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.core.row_needs import RowNeeds
from rft.data.sources import read_source
from rft.data.splits import load_splits

OPTIONAL, VERBATIM = RowNeeds(answer_optional=True), RowNeeds(verbatim=True)


@pytest.fixture
def source(save):
    def source(row, needs, **keys):
        return read_source(save(json.dumps([row]), "t.json"), "train", DataSettings(**keys), needs)

    return source


@pytest.mark.parametrize("row", [{"question": "q"}, {"question": "q", "answer": None}])
def test_an_answer_may_be_absent_only_where_it_is_optional(source, row):
    assert source(row, OPTIONAL).examples[0].answer == ""
    with pytest.raises(InputError, match="answer"):
        source(row, RowNeeds())


def test_doing_without_answers_is_said(source):
    assert "data.answer_key" in source({"question": "q", "Items": "glue"}, OPTIONAL).notes[0]


def test_a_logged_response_is_not_the_answer_in_silence(source):
    row = {"question": "q", "response": "r"}
    assert "data.answer_key=none" in source(row, OPTIONAL).notes[0]
    for keys in ({"answer_key": "none"}, {"attempts_key": "response"}):
        assert source(row, OPTIONAL, **keys).examples[0].answer == ""
    with pytest.raises(InputError, match="needs answers"):
        source(row, RowNeeds(), answer_key="none")


@pytest.mark.parametrize(
    ("column", "cell", "answer"),
    [
        ("result", [["austin"]], '[["austin"]]'),
        ("rows", [], "[]"),
        ("answers", ["a", "b"], '["a", "b"]'),
        ("test_list", ["assert f(1) == 2"], '["assert f(1) == 2"]'),
        ("tests", "assert f()\n#### more", "assert f()\n#### more"),
        ("sql", r"SELECT '\boxed{1}'", r"SELECT '\boxed{1}'"),
    ],
)
def test_a_reference_is_taken_whole(source, column, cell, answer):
    (found,) = source({"question": "q", "category": "c", column: cell}, VERBATIM).examples
    assert (found.answer, found.aliases, found.solution) == (answer, (), None)


@pytest.mark.parametrize(("program", "outcome"), [("sql", "result"), ("code", "test_list")])
def test_the_choice_between_two_references_is_said(source, program, outcome):
    row = {"question": "q", program: "x", outcome: ["y"]}
    read = source(row, VERBATIM)
    assert (read.examples[0].answer, read.examples[0].solution) == ('["y"]', None)
    assert program in read.notes[0] and outcome in read.notes[0]
    assert source(row, VERBATIM, answer_key=program).examples[0].answer == "x"


@pytest.mark.parametrize(
    ("needs", "answers", "kept"),
    [(OPTIONAL, ("", "", "a"), ["a"]), (RowNeeds(), ("a", "A"), ["a"]), (VERBATIM, ("a", "A"), [])],
)
def test_what_counts_as_a_conflict(save, needs, answers, kept):
    rows = [*(f"same,{answer}" for answer in answers), *(f"q{n},x" for n in range(20))]
    splits = load_splits(DataSettings(train=save("\n".join(["question,answer", *rows]))), needs)
    everything = [*splits.train, *splits.validation, *splits.eval]
    assert [example.answer for example in everything if example.question == "same"] == kept
