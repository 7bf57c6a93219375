import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.meanings import Glossary, Meaning, meaning_of, meanings_in

LATE = Meaning("late", "days > 5")
PHRASES = st.lists(st.sampled_from(["late", "key", "accounts", "account", "遅い", "not"]), min_size=1).map(
    " ".join
)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('Lesson: "late" means days > 5.', [LATE]),
        ("**“late”** means: `days > 5`", [LATE]),
        ('"late" means days > 5, and "big" means n > 9', [LATE, Meaning("big", "n > 9")]),
        ("\"St Mary's\" means branch = 'St Mary''s'", [Meaning("St Mary's", "branch = 'St Mary''s'")]),
        ('"?" means days > 5', []),
        ("Mind the word late.", []),
    ],
)
def test_lessons_are_read_from_a_reply(text, found):
    assert meanings_in(text) == found


def test_a_stored_lesson_is_its_line_and_nothing_else():
    assert meaning_of(str(LATE)) == LATE
    assert meaning_of(f"Remember that {LATE}") is None
    assert meaning_of(f'{LATE}\n"big" means n > 9') is None


@pytest.mark.parametrize(
    ("question", "is_in", "is_asked"),
    [
        ("Count the LATE orders.", True, True),
        ("Count the plates.", False, False),
        ("Which orders aren't late?", True, False),
        ("Count the non-late orders.", True, False),
        ("Count all orders, excluding the late ones.", True, False),
        ("Count orders other than the late ones.", True, False),
        ("Without regard to the year, count the late orders.", True, True),
    ],
)
def test_a_denied_phrase_is_not_asked_for(question, is_in, is_asked):
    assert (LATE.is_in(question), LATE.is_asked_by(question)) == (is_in, is_asked)


@given(st.lists(PHRASES, unique=True), PHRASES)
def test_a_glossary_finds_what_a_search_of_every_lesson_would(phrases, question):
    meanings = [Meaning(one, "x") for one in phrases]
    assert Glossary(meanings).within(question) == [one for one in meanings if one.is_in(question)]
