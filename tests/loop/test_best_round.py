from types import SimpleNamespace

import pytest

from rft.runs.results.evaluation import best_round


def result(correct, solved, made_up=0):
    return SimpleNamespace(
        validation={"dpo": SimpleNamespace(correct=correct, total=48, made_up=made_up)},
        exploration=None if solved is None else SimpleNamespace(solved=solved),
    )


@pytest.mark.parametrize(
    ("rounds", "delivered"),
    [
        ([(33, 380), (31, 410)], 1),
        ([(33, 380), (27, 410)], 0),
        ([(33, 380), (31, 380)], 0),
        ([(33, None), (31, None)], 0),
        ([(33, None), (33, None)], 1),
        ([(33, None, 48), (31, None, 48)], 1),
        ([(33, None, 48), (20, None, 48)], 0),
        ([(33, 380), (32, 400), (20, 410)], 1),
    ],
)
def test_a_round_that_solved_more_is_delivered_unless_it_is_clearly_behind(rounds, delivered):
    results = [result(*one) for one in rounds]
    assert best_round(results) is results[delivered]
