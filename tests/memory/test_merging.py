from dataclasses import replace

from rft.core.identity import problem_id
from rft.memory.records import Query
from tests.memory.records import case, credits, files, words


def test_ids_depend_on_neither_run_nor_batching(open_memory):
    lessons = [case(words(start, start + 30)) for start in (0, 1, 50)]
    together = open_memory("a").add(lessons)
    apart = [open_memory("b").add([replace(lesson, run="other")])[0] for lesson in lessons]
    assert [lesson.id for lesson in together] == [lesson.id for lesson in apart]
    assert len({lesson.id for lesson in together}) == 2


def test_a_replay_writes_nothing(memory, open_memory):
    batch = [case("lost card"), case("LOST  card", round=2), case("late transfer")]
    stored = memory.add(batch)
    memory.credit(credits(stored[0], [1, -1]))
    before = files(memory.path)
    resumed = open_memory()
    assert [lesson.id for lesson in resumed.add(batch)] == [lesson.id for lesson in stored]
    resumed.credit(credits(stored[0], [1, -1]))
    assert files(memory.path) == before


def test_neither_a_replay_nor_a_later_round_undoes_a_users_changes(memory, open_memory):
    batch = [case("one"), case("two"), case("three"), case("four")]
    blanked, corrected, deleted, purged = memory.add(batch)
    memory.edit(blanked.id, lesson="")
    memory.edit(corrected.id, answer="b")
    memory.delete(deleted.id)
    memory.purge(purged.id)
    expected = memory.lessons()
    for round in (1, 2):
        stored = open_memory().add(replace(lesson, round=round) for lesson in batch)
        assert memory.lessons() == expected
        assert [lesson.status for lesson in stored] == ["active", "active", "deleted", "deleted"]
        assert stored[3].question == ""


def test_a_later_round_fills_in_an_empty_lesson_but_replaces_none(memory):
    memory.add([case("lost card", lesson="", reflection="cut off")])
    memory.add([case("Lost card", lesson="Look for 'lost'.", reflection="whole", round=2, response="A")])
    (stored,) = memory.add([case("lost card", lesson="Another.", round=3)])
    assert (stored.lesson, stored.reflection, stored.response) == ("Look for 'lost'.", "whole", "A")
    offered = [(event.round, event.details["lesson"]) for event in memory.get(stored.id).history]
    assert offered == [(1, ""), (2, "Look for 'lost'."), (3, "Another.")]


def test_a_merged_lesson_is_withheld_from_all_its_sources(memory):
    first, second = case(words(0, 30), sources=("group:x",)), case(words(1, 31), sources=("id2",))
    merged = memory.add([first, second])[0]
    assert set(merged.sources) == {"group:x", "id2", problem_id(first.question), problem_id(second.question)}
    queries = [Query(first.question, (key,)) for key in (*merged.sources, "another")]
    assert [len(hits) for hits in memory.retrieve(queries, k=1)] == [0, 0, 0, 0, 1]


def test_different_answers_never_merge(memory):
    memory.add([case("same", "Yes"), case("same", "No"), case(words(0, 30), "1"), case(words(1, 31), "2")])
    memory.add([case("no answer", "", lesson="One thing."), case("no answer", "", lesson="Another.")])
    assert len(memory) == 6


def test_an_id_held_by_another_answer_does_not_swallow_the_lesson(memory, open_memory):
    (true,) = open_memory("first").add([case("lost card", "lost")])
    memory.add([replace(true, answer="wrong")])
    memory.add([case("lost card", "lost")])
    assert [lesson.answer for lesson in memory.lessons()] == ["wrong", "lost"]


def test_merges_do_not_chain(memory):
    stored = memory.add(case(words(start, start + 30)) for start in range(30))
    assert 10 <= len(memory) <= 15
    for start, lesson in enumerate(stored):
        assert len(set(lesson.question.split()) & set(words(start, start + 30).split())) >= 28


def test_repeats_are_found_throughout_a_long_batch(memory):
    questions = [words(10 * number, 10 * number + 10) for number in range(150)]
    stored = memory.add(case(question + mark) for mark in ("", "?") for question in questions)
    assert stored[:150] == stored[150:]
    assert len(memory) == 150


def test_another_problem_is_not_lost_in_a_retired_lesson(memory):
    (retired,) = memory.add([case(words(0, 30))])
    memory.credit(credits(retired, [-1] * 3))
    again, neighbour = memory.add([case(words(0, 30), round=2), case(words(1, 31), round=2)])
    assert (again.status, neighbour.status) == ("retired", "active")


def test_a_pinned_lesson_keeps_its_own_words(memory):
    memory.add([case("lost card"), case("lost card", lesson="Mine.", pinned=True)])
    assert [lesson.pinned for lesson in memory.lessons()] == [False, True]
