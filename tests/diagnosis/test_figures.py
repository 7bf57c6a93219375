"""Models of known behaviour give exactly the expected figures."""

import pytest

from rft.core.generation import Completion
from rft.core.types import Lesson
from rft.memory.memory import Memory
from rft.runs.diagnoses.folder import sweep_figures
from tests.diagnosis.known import (
    WRONG,
    box,
    counts,
    keeps,
    kind,
    model,
    perfect,
    says,
    shown_is_right,
    solution,
    trace,
)
from tests.memory.embedders import WordEmbedder


def flagged(figures):
    return counts(figures.detection.wrong.flagged, figures.detection.right.flagged)


def changes(figures, condition):
    return counts(figures.correction[condition].wrong.changed, figures.correction[condition].right.changed)


def test_always_flags(diagnose):
    figures = diagnose(model(detect="No.", locate="The first mistake is in step 2, where")).overall
    assert flagged(figures) == [(7, 7), (5, 5)]
    assert figures.detection.wrong.flagged.ci95 == (0.6457, 1.0)
    assert counts(figures.detection.right_with_wrong_step.flagged) == [(1, 1)]
    assert figures.detection.p_value == 1
    found = figures.localisation
    assert (found.blamed, found.chance) == ({"2": 12}, 0.25)
    assert counts(found.exact, found.commonest) == [(2, 7), (3, 7)]
    assert found.p_value == pytest.approx(1 - 0.75**7 - 7 * 0.25 * 0.75**6)
    assert changes(figures, "own_hint") == [(0, 7), (0, 5)]


def test_never_flags(diagnose):
    stubborn = model()
    figures = diagnose(stubborn).overall
    assert flagged(figures) == changes(figures, "check_again") == [(0, 7), (0, 5)]
    assert (figures.localisation.blamed, figures.localisation.exact.count) == ({"none": 12}, 0)
    assert figures.correction["own_hint"].not_asked == 12
    assert counts(*(point.correct for point in figures.curve)) == [(5, 12)] * 4
    assert sum(kind(request) == "check" for request in stubborn.requests) == 12


def test_always_flips(diagnose):
    figures = diagnose(
        model(check=lambda request: says(request, not shown_is_right(request))), diagnose__rounds=5
    ).overall
    assert changes(figures, "check_again") == [(7, 7), (5, 5)]
    assert changes(figures, "true_hint") == [(6, 6), (1, 1)]
    assert [(p.correct.count, p.fixed.count, p.broken.count) for p in figures.curve] == [
        (5, 0, 0),
        (7, 7, 5),
    ] * 3


def test_perfect(diagnose, tmp_path, capsys):
    diagnosis = diagnose(perfect())
    figures = diagnosis.overall
    assert flagged(figures) == changes(figures, "check_again") == [(7, 7), (0, 5)]
    assert figures.detection.p_value == pytest.approx(1 / 792)
    assert counts(figures.localisation.exact) == [(7, 7)]
    assert changes(figures, "own_hint") == changes(figures, "true_hint") == [(6, 6), (0, 1)]
    assert changes(figures, "resample") == [(0, 7), (5, 5)]
    paired = figures.correction["check_again"].wrong.against_control
    assert (paired.fixed, paired.broken, paired.p_value) == (7, 0, 2 / 2**7)
    assert [point.correct.count for point in figures.curve] == [5, 12, 12, 12]

    assert diagnosis.error_types.labels == "model-labelled"
    by_type = {
        name: changes(group, "check_again")[0] for name, group in diagnosis.error_types.figures.items()
    }
    assert by_type == {"calculation": (3, 3), "logic": (4, 4)}
    slips = diagnosis.slips
    assert counts(slips.in_wrong, slips.in_right, slips.at_marked_step) == [(3, 7), (0, 5), (3, 7)]
    assert sweep_figures(tmp_path / "diagnosis")["fixed, check_again"] == (7, 7)
    table = capsys.readouterr().out
    assert "7/7 100% [65, 100]" in table and "model-labelled" in table


@pytest.mark.parametrize("reply", ["Hmm.", "Step 2 is fine, I guess? Yes or no", Completion("", "overflow")])
def test_a_reply_that_cannot_be_read_is_no_verdict(diagnose, reply):
    diagnosis = diagnose(model(detect=reply, locate="Step 9", check=reply, judge=reply))
    figures = diagnosis.overall
    said, revised = figures.detection.wrong, figures.correction["check_again"]
    assert counts(said.flagged, said.passed, said.unreadable) == [(0, 7), (0, 7), (7, 7)]
    assert figures.detection.p_value is None
    assert counts(figures.localisation.unreadable, figures.curve[-1].unreadable) == [(12, 12)] * 2
    assert counts(revised.right.changed, revised.right.unreadable) == [(0, 5), (5, 5)]
    assert figures.curve[-1].correct.count == 5
    assert list(diagnosis.error_types.figures) == ["unlabelled"]


def test_a_revision_that_is_cut_off_fixes_nothing(diagnose):
    figures = diagnose(model(check=lambda request: Completion(says(request, True), "length"))).overall
    assert counts(figures.correction["check_again"].wrong.unreadable) == [(7, 7)]


def test_sampled_revisions_are_asked_in_every_round(diagnose):
    stubborn = model()
    diagnose(stubborn, diagnose__temperature=0.5, diagnose__conditions="check_again")
    assert len({request.seed for request in stubborn.requests if kind(request) == "check"}) == 36


def test_only_the_judge_sees_the_answer_and_no_problem_its_own_lesson(diagnose, tmp_path):
    Memory.open(tmp_path / "bank", create=True, embedder=WordEmbedder()).add(
        Lesson(lesson=f"Box {n} holds {solution(n)}.", question=trace(n)["input"], answer=str(solution(n)))
        for n in range(WRONG)
    )

    def helped_by_lessons(request):
        return says(request, True) if "holds" in str(request.messages) else keeps(request)

    subject = model(locate="Step 1", check=helped_by_lessons)
    figures = diagnose(subject, memory__bank=str(tmp_path / "bank")).overall
    assert (changes(figures, "lessons"), changes(figures, "check_again")) == (
        [(7, 7), (0, 5)],
        [(0, 7), (0, 5)],
    )
    shown = (
        one for one in subject.requests if box(one) < WRONG and str(solution(box(one))) in str(one.messages)
    )
    assert list(map(kind, shown)) == ["judge"] * WRONG


def test_detection_alone_asks_nothing_else(diagnose):
    subject = perfect()
    diagnosis = diagnose(subject, diagnose__conditions="detect", diagnose__judge=False, diagnose__balanced=6)
    assert list(map(kind, subject.requests)) == ["detect"] * 6
    assert flagged(diagnosis.overall) == [(3, 3), (0, 3)]
    assert (diagnosis.overall.correction, diagnosis.overall.curve, diagnosis.error_types) == ({}, [], None)


def test_own_answers_that_cannot_be_read_are_left_out(diagnose):
    def solve(request):
        return f"I look.\n{says(request, box(request) < 4)}" if box(request) < 10 else "No idea."

    diagnosis = diagnose(model(solve=solve, locate="2"), diagnose__answers="own")
    assert diagnosis.first_verdicts == {"correct": 4, "wrong": 6, "unreadable": 2}
    found = diagnosis.overall.localisation
    assert (found.blamed, found.exact.total, found.chance) == ({"2": 10}, 0, None)
    assert "2 unreadable" in diagnosis.notes[0]
