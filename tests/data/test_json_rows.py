import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.errors import InputError
from rft.data.files.json_rows import read_json
from rft.data.files.tables import read_rows

ROWS = [{"question": "Keep {this, } and [that,]?", "answer": "007"}, {"question": "b\u2028c", "answer": "NA"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
LAYOUTS = {
    "list": json.dumps(ROWS, indent=2),
    "lines": "\r\n\r\n".join(LINES),
    "lines with commas": ",\n".join(LINES),
    "objects in a row": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "data": ROWS}),
    "wrapped, a row a line": '{"data": [\n' + ",\n".join(LINES) + "\n]}",
    "by id": json.dumps(dict(enumerate(ROWS))),
    "columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "pandas": json.dumps({key: dict(enumerate(row[key] for row in ROWS)) for key in ROWS[0]}),
    "pandas split": json.dumps({"columns": list(ROWS[0]), "data": [list(row.values()) for row in ROWS]}),
    "edited by hand": "// mine\n[" + ",\n".join(line[:-1] + ",}" for line in LINES) + ",]",
    "keys in another case": LINES[0] + "\n" + LINES[1].replace("answer", "Answer"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(save, layout):
    table = read_rows(save(LAYOUTS[layout], "train.json"))
    assert ([row.values for row in table.rows], table.problems) == (ROWS, [])


def test_rows_of_a_list_know_their_line(save):
    assert [row.origin for row in read_rows(save(LAYOUTS["list"], "t.json")).rows] == ["t.json:2", "t.json:6"]


def test_answers_are_not_retyped(save, pairs):
    typed = ["1.10", "1e3", "0", "false", "12345678901234567890123", '{"city": "Zürich"}']
    source = save("\n".join(f'{{"question": "q", "answer": {answer}}}' for answer in typed), "t.jsonl")
    assert [answer for _, answer in pairs(source)] == typed


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"question": "cut', "not valid JSON"),
        ("[1]", "not an object"),
        ('{"question": "q", "answer": null}', "no answer"),
        ('{"question": "q", "answer": NaN}', "no answer"),
        ('{"question": "q", "answer": 1, "answer": 2}', "two values"),
        ('{"question": "\\ud83d", "answer": 1}', "half of a character"),
        ('{"answer": ' + "9" * 5000 + "}", "too long"),
        ('{"answer": ' + "[" * 40 + "]" * 40 + "}", "32 levels"),
        ('{"answer": ' + "[" * 100_000 + "]" * 100_000 + "}", "32 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_costs_only_itself(save, read, line, reason):
    examples, (note,) = read(save("\n".join([LINES[0], line, LINES[1]]), "t.jsonl"))
    assert len(examples) == 2
    assert note.startswith("t.jsonl:2 ") and reason in note


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"[\n{LINES[0]},\n{{oops}}\n]", r"t\.json:3"),
        (f"[{LINES[0]}", "cut short"),
        ("[" * 100_000, "32 levels"),
        (json.dumps({"train": ROWS, "test": ROWS}), r"t\.json:train"),
    ],
    ids=["syntax", "cut", "deep", "two lists"],
)
def test_a_bad_document_is_refused(save, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(save(text, "t.json"))


def test_a_list_is_picked_by_name(save):
    source = save(json.dumps({"train": ROWS[:1], "test": ROWS[1:]}), "t.json")
    assert [row.values for row in read_rows(f"{source}:test").rows] == ROWS[1:]


TEXT = st.text('a ,]}[{"\\\n#/é')
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner, max_size=3), max_leaves=4)


@given(
    st.lists(st.fixed_dictionaries({"question": TEXT, "answer": VALUES}), min_size=1, max_size=4),
    st.sampled_from([None, 0, 2]),
)
def test_tolerance_never_changes_valid_json(rows, indent):
    for text in (json.dumps(rows, indent=indent), "\n".join(map(json.dumps, rows))):
        assert [row.values for row in read_json(text, "t.json").rows] == rows
