import numpy as np
import pytest

from rft import Hit, Lesson
from rft.core.disk.files import RecordFile
from rft.method.voting import by_vote
from rft.runs.store.folder import RunFolder
from rft.tasks.presentation import Presentation

ASKED = np.eye(16)[0]


def near(similarity, side):
    return similarity * ASKED + np.sqrt(1 - similarity**2) * np.eye(16)[side]


def ranked(*cases, pinned=None):
    hits = [
        Hit(Lesson(lesson="", question="?", answer=answer, pinned=answer == pinned), *[vector @ ASKED] * 2)
        for answer, vector in cases
    ]
    return "".join(hit.lesson.answer for hit in by_vote(hits, np.array([vector for _, vector in cases])))


def test_several_near_cases_outvote_a_slightly_nearer_one():
    assert ranked(("a", near(0.72, 1)), ("b", near(0.7, 2)), ("b", near(0.7, 3))) == "bba"


def test_copies_of_one_case_share_a_vote():
    assert ranked(("a", near(0.72, 1)), *[("b", near(0.7, 2))] * 3) == "abbb"


@pytest.mark.parametrize("similarity", [0.5, 0.8, 0.9])
def test_a_correction_of_the_very_question_wins(similarity):
    assert ranked(*[("b", near(similarity, side)) for side in range(1, 16)], ("a", ASKED))[0] == "a"


def test_a_pinned_lesson_leads():
    assert ranked(("a", near(0.9, 1)), ("b", near(0.1, 2)), pinned="b") == "ba"


def test_a_lesson_on_a_phrase_takes_no_vote_from_its_case():
    lessons = [Lesson(lesson="", question="?", answer=answer) for answer in "ab"]
    lessons.append(Lesson(lesson='"word" means a', question="?", response="a", run="one"))
    vectors = np.array([near(0.75, 1), near(0.7, 2), near(0.75, 1)])
    hits = [Hit(lesson, *[vector @ ASKED] * 2) for lesson, vector in zip(lessons, vectors, strict=True)]
    assert [hit.lesson for hit in by_vote(hits, vectors)] == lessons


def test_no_cases_no_votes():
    assert by_vote([], np.empty((0, 16))) == []


@pytest.mark.parametrize("task", ["labels", "exact"])
def test_only_labels_are_voted_on(scripted_run, task):
    run = RunFolder(scripted_run(task=task, rounds=1).run_dir)
    assert run.plan.read().presentation.by_vote == (task == "labels")


def test_a_run_that_was_measured_without_votes_keeps_its_ranking(tmp_path):
    stored = RecordFile(tmp_path / "shown.json", Presentation)
    stored.path.write_text('{"k": 4, "background": 0, "form": "turns", "written": false, "per_answer": 100}')
    assert not stored.read().by_vote
