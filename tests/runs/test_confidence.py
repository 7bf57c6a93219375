"""Calibration and the bound on a precision, on answers whose true chances are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from rft import InputError
from rft.runs.results.confidence import LEVEL, Calibration, calibration_of
from rft.runs.store.evidence import Evidence, Trial


def trials(count, seed=0, middle=1.3, slope=1.8):
    """With each one's true chance."""
    random = np.random.RandomState(seed)
    sureness = random.standard_normal(count)
    chances = expit(middle + slope * sureness)
    return [
        Trial(
            log_likelihood=-np.exp(-1 - 1.8 * sure),
            check="passed",
            revised=False,
            nearness=random.normal(0.8, 0.05),
            correct=bool(right),
            first_correct=bool(right),
        )
        for sure, right in zip(sureness, random.random(count) < chances, strict=True)
    ], chances


def test_confidence_is_near_the_true_chance():
    calibration, (new, chances) = Calibration(trials(200)[0]), trials(300, seed=1)
    assert np.abs([calibration.confidence(one) for one in new] - chances).mean() < 0.06


@pytest.mark.parametrize(("count", "slope"), [(30, 1.8), (48, 1.8), (200, 1.8), (48, 0.3)])
def test_a_precision_that_is_promised_holds_about_as_often_as_stated(count, slope):
    (new, chances), broken, tries = trials(400, seed=999, slope=slope), 0, 30
    for seed in range(tries):
        calibration = Calibration(trials(count, seed, slope=slope)[0])
        try:
            given = calibration.confidences(new) >= calibration.threshold(0.9)
        except InputError:
            continue
        broken += chances[given].mean() < 0.9
    assert broken / tries <= 1 - LEVEL + 0.1


def test_no_signal_counts_backwards_whatever_the_data():
    backwards = [replace(one, correct=not one.correct) for one in trials(60)[0]]
    calibration, usual = Calibration(backwards), backwards[0]
    worse = [
        {"log_likelihood": -50},
        {"check": "empty"},
        {"revised": True},
        {"nearness": 0.2},
        {"new_words": 3},
        {"objected": True},
    ]
    assert all(
        calibration.confidence(replace(usual, **one)) <= calibration.confidence(usual) for one in worse
    )
    assert calibration.confidence(replace(usual, log_likelihood=None)) is None


def test_few_problems_wrong_ones_or_made_up_ones_support_no_high_precision():
    right = [replace(one, correct=True) for one in trials(100)[0]]
    assert 0 < Calibration(right).threshold(0.95) < 1
    unfit = [right[:10], [replace(one, correct=False) for one in right], [replace(right[0], check="failed")]]
    for own in unfit:
        with pytest.raises(InputError, match="cannot support"):
            Calibration(own).threshold(0.9)
    with pytest.raises(InputError, match="made-up"):
        calibration_of(Evidence(arms={"dpo": right}, made_up=True), "dpo").threshold(0.5)


def test_stand_ins_count_only_where_they_stand_apart():
    right = [replace(one, correct=True) for one in trials(100)[0]]
    near = np.array([one.nearness for one in right])
    topics, moods = (Calibration(right, [list(near - gap)]) for gap in (0.2, 0.02))
    strangers = [replace(one, nearness=one.nearness - 0.2) for one in right]
    assert (topics.confidences(strangers) < topics.threshold(0.9)).mean() >= 0.9
    assert all((one.confidences(right) >= one.threshold(0.9)).mean() > 0.9 for one in (topics, moods))


def test_a_second_go_that_drops_an_unknown_word_is_not_trusted():
    known = trials(96)[0]
    calibration = Calibration(known)
    mended = replace(known[0], log_likelihood=-0.07, nearness=0.8, revised=True)
    assert calibration.confidence(mended) > 0.6 > 0.3 > calibration.confidence(replace(mended, new_words=1))
