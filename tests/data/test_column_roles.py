"""Columns and rows that only their content tells apart."""

import json
from pathlib import Path

import pytest

from rft.core.config.data import DataSettings
from rft.core.errors import InputError
from rft.data.sources import read_source
from rft.tasks.kinds import needs_of

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def source(save):
    def read(rows, task="exact", **keys):
        path = rows if isinstance(rows, Path) else save("\n".join(map(json.dumps, rows)), "rows.jsonl")
        return read_source(str(path), "train", DataSettings(**keys), needs_of(task))

    return read


def test_a_column_that_defines_the_terms_is_shown_or_named(source):
    first = source(CASES / "evidence.json", "sql").examples[0]
    assert first.question == "big means a crew above five\nWhich big boats lie in Vik?" and not first.group
    assert "not shown 'evidence'" in source(CASES / "evidence.json", "sql", question_key="question").notes[0]
    pairs = (("a", "big is 5"), ("b", ""), ("", "big is 5"))
    rows = [{"question": asked, "External Knowledge": terms, "answer": "1"} for asked, terms in pairs]
    assert [one.question for one in source(rows, "sql").examples] == ["big is 5\na", "b"]
    assert "not shown 'External Knowledge'" in source(rows).notes[-1]


def test_query_is_the_answer_only_where_it_holds_sql(source):
    assert source(CASES / "question_and_query.json", "sql").columns == {
        "question": "question",
        "answer": "query",
    }
    row = {"Query": "-- all\nwith b as (select * from boat) select * from b", "prompt": "Boats?"}
    assert source([row], "sql").columns == {"question": "prompt", "answer": "Query"}
    row = {"query": "Select a boat from Vik", "sql": "SELECT 1 FROM boat"}
    assert source([row], "sql").columns == {"question": "query", "answer": "sql"}
    with pytest.raises(InputError, match="could be the question"):
        source([{"question": "Boats?", "query": "boats", "sql": "SELECT 1"}], "sql")


@pytest.mark.parametrize(
    ("header", "question", "answer"),
    [
        ("question solutions input_output starter_code", "question", "input_output"),
        ("name description public_tests private_tests", "description", "public_tests"),
        (
            "problem_description prompt query completion response entry_point test input_output",
            "problem_description",
            "test",
        ),
    ],
)
def test_the_columns_of_programming_contests(source, header, question, answer):
    assert source([dict.fromkeys(header.split(), "x")], "python").columns == {
        "question": question,
        "answer": answer,
    }


def rated(reply, **columns):
    return {
        "messages": [{"role": "user", "content": "Young?"}, {"role": "assistant", "content": reply}]
    } | columns


@pytest.mark.parametrize("task", ["exact", "tools"])
@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [("label", True, False), ("label", 1, 0), ("Label", "good", "bad"), ("kto_tag", "True", "False")],
)
def test_a_rated_turn_is_the_answer_where_it_is_good(source, task, column, good, bad):
    rows = [rated("lamb", **{column: good}), rated("foal", **{column: bad}), rated("kid")]
    for keys in ({}, {"answer_key": "messages"}):
        read = source(rows, task, **keys)
        assert [(one.question, one.answer) for one in read.examples] == [("Young?", "lamb")]
        assert len(read.problems) == 2


def test_a_label_that_may_be_the_answer_is_not_taken_for_a_rating(source):
    assert source([rated("lamb", label=True)], answer_key="label").examples[0].answer == "true"
    assert source([rated("billing", label="damage")]).examples[0].answer == "damage"
    with pytest.raises(InputError, match="could be the answer: messages, label"):
        source([rated("False.", label=True), rated("True, it is.", label=True)])


@pytest.mark.parametrize(
    "foot",
    [
        ",Total,44",
        "TOTAL:,,44",
        '3,Grand Total,"$1,244.50"',
        ",Sum (2 rows),=SUM(C2:C3)",
        ",Summe,44 EUR",
        ",Total,44\n,Average,22\nExported on Monday,,",
    ],
)
def test_a_line_of_totals_is_left_out(save, read, foot):
    examples, notes = read(save(f"id,question,answer\n1,Boats?,40\n2,Cranes?,4\n{foot}\n"))
    assert [one.question for one in examples] == ["Boats?", "Cranes?"]
    assert "train.csv:4 is left out: it sums up the rows above it." in notes


def test_only_what_sums_up_is_left_out(save, pairs):
    for last in ("Total?,44", "Total pay,44", "total,noun", "Sum 40 and 4,44"):
        found = pairs(save(f"question,answer\ntotal,1\nBoats?,40\nSubtotal,41\n{last}\n"))
        assert [question for question, _ in found] == ["total", "Boats?", last.split(",")[0]]
    rows = '{"question": "Boats?", "answer": 44}\n{"question": "Total", "answer": 44}'
    assert pairs(save(rows, "t.jsonl")) == [("Boats?", "44")]


def test_what_a_spreadsheet_or_a_web_page_leaves_behind(save, read):
    examples, notes = read(save("question,answer\nHow\xa0many?,4\nIs 5\xa0m deep?,#1\nMean?,#DIV/0!\n"))
    assert [(one.question, one.answer) for one in examples] == [("How many?", "4"), ("Is 5\xa0m deep?", "#1")]
    assert notes == ["train.csv:4 is left out: its answer is a spreadsheet's error, #DIV/0!."]
