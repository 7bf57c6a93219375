import torch

from rft.core.trace_format import Trace
from rft.core.types import Demonstration
from rft.models.training.protocol import TrainingJob
from rft.models.training.rows import demonstration_row, labelled, passes_within
from tests.models.training.test_dpo import PAIRS, make_trainer, weights

SHOWN = [Demonstration(prompt=pair.prompt, completion=pair.chosen, kind="gold") for pair in PAIRS]


def test_packed_supervised_training_equals_padded(tiny_model, tmp_path):
    for pack in (True, False):
        trainer = make_trainer(tiny_model(), pack=pack, extra={"optim": "sgd", "loss_type": ["ipo"]})
        trainer.train(TrainingJob(demonstrations=SHOWN, start=None, folder=tmp_path / str(pack), seed=0))
    packed = weights(tmp_path / "True")
    torch.testing.assert_close(packed, weights(tmp_path / "False"), atol=1e-6, rtol=0)
    assert max(weight.abs().max() for name, weight in packed.items() if "lora_B" in name) > 1e-4


def test_a_batch_split_by_the_token_budget_trains_as_a_whole_one(tiny_model, tmp_path):
    for budget in (100, 10_000):
        trainer = make_trainer(tiny_model(), batch_size=4, token_budget=budget, extra={"optim": "sgd"})
        trainer.train(TrainingJob(demonstrations=SHOWN, start=None, folder=tmp_path / str(budget), seed=0))
    torch.testing.assert_close(weights(tmp_path / "100"), weights(tmp_path / "10000"), atol=1e-6, rtol=0)


def test_one_long_row_does_not_shrink_the_others_passes():
    shared = [0] * 5
    rows = [[*shared, 1], [*shared, *[9] * 20], [*shared, 2, 2], [*shared, 3, 3], [*shared, 4]]
    assert passes_within([[row] for row in rows], 10) == [[0, 2, 3], [4], [1]]
    pairs = [[[*shared, at, 1], [*shared, at, 2]] for at in range(3)]
    assert passes_within(pairs, 11) == [[0, 1], [2]]


def test_neither_the_prompt_nor_a_wrong_first_answer_is_trained_on(tiny_model):
    chat = make_trainer(tiny_model()).chat

    def trained(kind):
        completion = [{"role": "assistant", "content": str(Trace("first try", "check", "final"))}]
        row = labelled(
            demonstration_row(chat, Demonstration(prompt=PAIRS[0].prompt, completion=completion, kind=kind))
        )
        return chat.tokenizer.decode([token for token in row["labels"] if token >= 0])

    assert trained("kept") == f"{Trace('first try', 'check', 'final')}<|end|>"
    assert trained("corrected") == f"{Trace('', 'check', 'final')}<|end|>"
