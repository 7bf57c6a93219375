import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rft.core.errors import InputError
from rft.core.identity import problem_id
from rft.memory import index, ranking
from rft.memory.records import Query
from rft.memory.schema import Row
from tests.memory.embedders import WordEmbedder
from tests.memory.records import case, credits, words


def answers(hits):
    return [hit.lesson.answer for hit in hits]


def test_the_guard_withholds_a_problems_own_lesson_and_k_others_remain(memory, monkeypatch):
    memory.add(case(words(start, start + 10), str(start)) for start in range(4))
    query = Query(words(0, 10), (problem_id(words(0, 10)),))
    assert answers(memory.retrieve([query], k=2)[0]) == ["1", "2"]
    monkeypatch.setattr(index, "withheld", lambda index, keys: [])
    assert answers(memory.retrieve([query], k=2)[0]) == ["0", "1"]


def test_nothing_to_find_needs_no_embedder(memory, monkeypatch):
    monkeypatch.delattr(WordEmbedder, "embed")
    assert memory.retrieve([Query("a"), Query("b")], k=3) == [[], []]
    assert memory.retrieve([], k=3) == memory.add([]) == []


def test_one_harm_demotes_below_a_near_neighbour_and_help_promotes_only_slightly(memory):
    near, far = memory.add([case(words(0, 20), "near"), case(words(1, 21), "far")])
    memory.credit(credits(far, [1] * 50))
    assert answers(memory.search(words(0, 20))) == ["near", "far"]
    memory.credit(credits(near, [-1]))
    hits = memory.search(words(0, 20))
    assert answers(hits) == ["far", "near"]
    assert hits[1].score < hits[1].similarity == pytest.approx(1)


@pytest.mark.parametrize(
    ("effects", "status"),
    [([-1, -1, 0], "active"), ([-1] * 3, "retired"), ([-1] * 7 + [1] * 4, "active")],
)
def test_retirement_needs_clear_evidence_however_it_is_batched(memory, effects, status):
    (lesson,) = memory.add([case("lost card")])
    for credit in credits(lesson, effects):
        memory.credit([credit])
    (stored,) = memory.lessons()
    assert (stored.uses, stored.harmful, stored.status) == (len(effects), effects.count(-1), status)
    assert len(memory.search("lost card")) == (status == "active")


def test_a_restored_lesson_is_retired_only_by_new_harm(memory, open_memory):
    (lesson,) = memory.add([case("lost card")])
    memory.credit(credits(lesson, [-1] * 4))
    memory.restore(lesson.id)
    open_memory().credit(credits(lesson, [-1, -1], round=2))
    assert memory.lessons()[0].status == "active"
    memory.credit(credits(lesson, [-1], round=3))
    assert memory.lessons()[0].status == "retired"


def test_pinned_lessons_come_first_and_are_never_retired_but_are_withheld(memory):
    _, pinned = memory.add([case("lost card", "near"), case("other words", "pinned", pinned=True)])
    memory.credit(credits(pinned, [-1] * 9))
    queries = [Query("lost card"), Query("lost card", pinned.sources)]
    results = memory.retrieve(queries, k=2, min_similarity=0.5)
    assert [answers(hits) for hits in results] == [["pinned", "near"], ["near"]]


def test_a_refused_batch_of_credit_changes_nothing(memory):
    (lesson,) = memory.add([case("lost card")])
    with pytest.raises(InputError, match="no lesson 'missing'"):
        memory.credit(credits(lesson, [1]) + credits(case("x", id="missing"), [1]))
    assert memory.search("lost card")[0].lesson.uses == 0
    memory.credit(credits(lesson, [1]) * 2)
    assert memory.lessons()[0].uses == 1


def test_an_edited_question_is_embedded_anew_and_withheld_from_both(memory):
    (lesson,) = memory.add([case("lost card", response="It is a.")])
    edited = memory.edit(lesson.id[:6], question="late transfer", answer="b")
    assert memory.search("late transfer")[0].similarity == pytest.approx(1)
    assert set(edited.sources) == {problem_id("lost card"), problem_id("late transfer")}
    assert edited.response == ""


@given(st.integers(0, 10**6), st.integers(0, 10**6))
def test_the_record_term_is_bounded_and_falls_with_harm(helpful, harmful):
    term, worse = (ranking.record_term(case("q", helpful=helpful, harmful=n)) for n in (harmful, harmful + 1))
    assert -ranking.MAX_DEMOTION < worse < term < ranking.MAX_PROMOTION


_texts = st.lists(st.sampled_from("abcde"), min_size=1, max_size=3).map(" ".join)
_keys = st.lists(st.sampled_from("xyz"), max_size=2).map(tuple)
_lessons = st.builds(
    case,
    _texts,
    sources=_keys,
    harmful=st.integers(0, 2),
    pinned=st.booleans(),
    status=st.sampled_from(["active", "active", "retired", "deleted"]),
)


_floors = st.sampled_from([0, 0.5, 0.8, 1])


@given(st.lists(_lessons, min_size=1, max_size=12), _texts, _keys, st.integers(1, 5), _floors)
def test_search_is_the_head_of_a_plain_stable_sort(lessons, text, keys, k, floor):
    lessons = [case(**vars(lesson) | {"id": str(number)}) for number, lesson in enumerate(lessons * 7)]
    *vectors, asked = WordEmbedder().embed([*(lesson.question for lesson in lessons), text])
    table, expected = index.Index(), []
    for lesson, vector in zip(lessons, vectors, strict=True):
        table.put(Row(lesson, vector, 0, 0))
        similarity = np.round(float(vector @ asked), 5)
        allowed = lesson.status == "active" and not set(keys) & set(lesson.sources)
        if allowed and (lesson.pinned or similarity >= floor):
            expected.append((lesson, similarity + ranking.record_term(lesson)))
    expected.sort(key=lambda pair: (not pair[0].pinned, -pair[1]))
    (hits,) = table.search([Query(text, keys)], asked[None], k, floor)
    assert [(hit.lesson, hit.score) for hit in hits] == expected[:k]


@pytest.mark.parametrize("width", [5, 100, 384])
def test_a_sketch_changes_no_hit_as_the_memory_grows_and_is_edited(monkeypatch, width):
    rng, table = np.random.default_rng(0), index.Index()
    centre = rng.standard_normal(width)

    def near(spread):
        vector = centre + spread * rng.standard_normal(width)
        return (vector / np.linalg.norm(vector)).astype(np.float32)

    def found(*arguments, sketched_from):
        monkeypatch.setattr(index, "_SKETCHED_FROM", sketched_from)
        return {hit.lesson.id: hit.score for hit in table.search(*arguments)[0]}

    questions = [near(0.2), near(0.2)]
    for turn in range(20):
        for number in rng.integers(500, size=30):
            standing = {"harmful": int(number % 5 == 0), "pinned": bool(number % 97 == 0)}
            lesson = case("q", id=str(number), sources=("xyz"[number % 3],), **standing)
            table.put(Row(lesson, near(rng.choice([0.1, 0.3, 2])), 0, 0))
        asked = (
            [Query("q", ("x",))],
            questions[turn // 3 % 2][None],
            rng.choice([1, 9, 600]),
            rng.choice([-np.inf, 0.5, 0.97]),
        )
        assert found(*asked, sketched_from=0) == pytest.approx(found(*asked, sketched_from=9999), abs=2e-5)


def test_searches_in_one_block_share_a_commit_and_the_next_sees_a_later_one(memory, open_memory):
    memory.add([case("a b", id="first")])
    with memory.indexed():
        open_memory().add([case("a c", id="second")])
        assert len(memory.search("a")) == 1
    assert len(memory.search("a")) == 2
