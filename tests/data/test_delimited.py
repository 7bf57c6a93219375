import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.disk.encoding import decode
from rft.core.errors import InputError
from rft.data.files.delimited import read_delimited
from rft.data.files.rows import MAX_FIELD_CHARACTERS
from rft.data.files.tables import read_rows

ROWS = [('Café, or "tea"?', "007"), ("Two\nlines; one cell", "1.10"), ("Sodium?", "NA"), ("Null?", "None")]


def written(rows, header=("question", "answer"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return text.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_answers_stay_as_typed_however_the_file_is_saved(save, pairs, encoding, separator):
    assert pairs(save(written(ROWS, delimiter=separator, lineterminator="\r\n").encode(encoding))) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "Export, March\n\n" + written(ROWS) + ",\n\n",
        "sep=;\n" + written(ROWS, delimiter=";"),
        "```csv\n" + written(ROWS) + "```\n",
        written(ROWS, header=(" Question ", "CORRECT  ANSWER")),
        written([(*row, "") for row in ROWS]),
        written([(*row, "a side note") for row in ROWS], header=("question", "answer", "")),
        written([(question + "\0", answer) for question, answer in ROWS]),
        gzip.compress(written(ROWS).encode(), mtime=0),
    ],
    ids=["title", "sep", "fence", "header", "trailing", "unnamed", "padding", "gzip"],
)
def test_what_surrounds_the_table_changes_nothing(save, pairs, content):
    assert pairs(save(content)) == ROWS


def test_a_label_named_like_a_column_is_no_header(save, pairs):
    source = save("Titel\n,Frage,Art\n0,Wie?,question\n1,Nein!,complaint\n")
    assert read_rows(source).columns == ["column 1", "Frage", "Art"]
    assert pairs(source, question_key="frage", answer_key="art")[0] == ("Wie?", "question")


def test_each_unusable_row_is_reported_by_its_line(save, read):
    source = save('text,label\n"two\nlines",a\n\nHi, there,b\n"open,c\ntext,label\nlone,\n,d\nlast,e\n')
    examples, notes = read(source)
    assert [(e.origin, e.answer) for e in examples] == [("train.csv:2", "a"), ("train.csv:10", "e")]
    assert [note.split()[0] for note in notes] == [f"train.csv:{line}" for line in range(5, 10)]


def test_an_unquoted_comma_cannot_hide_in_an_empty_last_column(save, read):
    examples, notes = read(save("text,label,remark\nHi, there,greeting,\nBye,farewell,\nYes,assent,\n"))
    assert [e.answer for e in examples] == ["farewell", "assent"]
    assert "train.csv:2" in notes[0]


def test_tsv_without_quoting_keeps_its_quotes(save, pairs):
    rows = [('"Stop" she said', "a"), ('"unclosed', "b"), ("plain", "c")]
    assert pairs(save("text\tlabel\n" + "".join(f"{q}\t{a}\n" for q, a in rows), "t.tsv")) == rows


@pytest.mark.parametrize(
    ("word", "encoding"), [("Привет", "cp1251"), ("你好", "gbk"), ("Zażółć", "cp1250"), ("Café", "utf-16-be")]
)
def test_another_encoding_is_never_garbled_in_silence_and_can_be_named(save, read, pairs, word, encoding):
    source = save(f"text,label\n{word},a\n".encode(encoding))
    try:
        said = read(source)[1][0]
    except InputError as error:
        said = str(error)
    assert "data.encoding" in said
    assert pairs(source, encoding=encoding) == [(word, "a")]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
def test_unicode_is_never_taken_for_something_else(text):
    assert decode(text.encode(), "t") == (text, [])
    assert decode(text.encode("utf-16"), "t")[0] == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no usable rows"),
        (b"text,label\n", "no usable rows"),
        (b"text,label\n\x81,a\n", "train.csv:2 cannot be read as utf-8"),
        (b"\xd0\xcf\x11\xe0 old", "Save it as .xlsx"),
        (b"PK\x03\x04 cut", "not a readable workbook"),
        (b"\x1f\x8b cut", "cannot be read"),
    ],
)
def test_unreadable_files_name_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(save(content))


def test_a_mistyped_path_gets_the_nearest_file(save):
    with pytest.raises(InputError, match=r"Did you mean .*train\.csv"):
        read_rows(save("x").replace("train.csv", "trian.csv"))


def test_an_oversized_field_costs_only_its_row(save, read):
    examples, notes = read(save(written([("x" * (MAX_FIELD_CHARACTERS + 1), "a"), ("y" * 200_000, "b")])))
    assert [e.answer for e in examples] == ["b"]
    assert "train.csv:2" in notes[0] and "1,000,000" in notes[0]


def test_quotes_that_never_close_cost_a_row_each():
    table = read_delimited("text,label\n" + 'a","b\n' * 10_000, "t.csv", ())
    assert len(table.problems) == 10_000


CELLS = st.text("ab é,;|\t\"'\n", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_whatever_a_spreadsheet_writes_is_read_back(rows, separator):
    table = read_delimited(written(rows, delimiter=separator), "t.csv", ())
    assert [tuple(row.values.values()) for row in table.rows] == rows
