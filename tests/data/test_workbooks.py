import datetime

import openpyxl
import pytest

from rft.core.errors import InputError


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.append(["Question", "Answer"])
    return book


def saved(book, folder):
    book.save(folder / "book.xlsx")
    return str(folder / "book.xlsx")


def test_cells_are_read_as_shown_but_never_rounded(book, tmp_path, pairs):
    cases = [
        ("007", "@", "007"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (-1.125, "0.00", "-1.125"),
        (0.25, "0%", "25%"),
        (0.1 + 0.2, "General", "0.3"),
        (1200.0, "General", "1200"),
        (0, "General", "0"),
        (False, "General", "FALSE"),
        (datetime.date(2024, 3, 14), "dd/mm/yyyy", "2024-03-14"),
        (datetime.time(9, 30), "h:mm", "09:30"),
    ]
    for value, number_format, _ in cases:
        book.active.append(["q", value])
        book.active.cell(book.active.max_row, 2).number_format = number_format
    assert [answer for _, answer in pairs(saved(book, tmp_path))] == [shown for *_, shown in cases]


def test_errors_and_formulas_without_a_value_are_reported(book, tmp_path, read):
    for answer in ("#DIV/0!", "=1+1", "fine"):
        book.active.append(["q", answer])
    examples, notes = read(saved(book, tmp_path))
    assert [e.origin for e in examples] == ["book.xlsx:4"]
    assert [note.split()[0] for note in notes] == ["book.xlsx:2", "book.xlsx:3"]


def test_merged_labels_side_notes_and_stray_formats(book, tmp_path, pairs):
    for row in (["a", "yes"], ["b", None, None, "check this"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.active["XFD1048576"].number_format = "0.0"
    assert pairs(saved(book, tmp_path)) == [("a", "yes"), ("b", "yes")]


def test_the_sheet_with_the_data_is_found_or_named(book, tmp_path, read, pairs):
    book.active.append(["a", "1"])
    book.create_sheet("About", 0).append(["Made in March", "by us"])
    held_out = book.create_sheet("Held out")
    for row in (["A title"], [], ["text", "label"], ["b", "2"]):
        held_out.append(row)
    source = saved(book, tmp_path)
    examples, notes = read(source)
    assert examples[0].question == "a" and "only Sheet is read" in notes[0]
    assert pairs(f"{source}:held out") == [("b", "2")]
    with pytest.raises(InputError, match="About, Sheet, Held out"):
        read(f"{source}:Test")


def test_a_sheet_of_notes_is_passed_over_and_a_doubt_names_the_sheet(tmp_path, pairs):
    book = openpyxl.Workbook()
    book.active.append(["Expense coding, kept by Finance"])
    for row in (["Memo", "Cost code"], ["Taxi", "TRV"]):
        (book["Q3"] if "Q3" in book else book.create_sheet("Q3")).append(row)
    with pytest.raises(InputError, match=r"'Memo', 'Cost code'.*only Q3 is read"):
        pairs(saved(book, tmp_path))
