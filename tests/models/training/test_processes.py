from dataclasses import replace

import pytest
import torch

from rft.models.checkpoint import CheckpointFolder
from rft.models.training.protocol import TrainingJob
from tests.models.training.test_dpo import PAIRS, make_trainer, weights


@pytest.mark.slow
def test_two_processes_give_the_single_process_adapter(tiny_model, tmp_path):
    # The likelihood term is a mean over each pass's tokens, so the chosen answers have one length.
    pairs = [replace(pair, chosen=PAIRS[0].chosen) for pair in (*PAIRS, *PAIRS[:2])]
    steps = {1: [], 2: []}
    for processes, logged in steps.items():
        trainer = make_trainer(tiny_model(), batch_size=4, epochs=2, processes=processes, learning_rate=1e-3)
        folder = tmp_path / f"in {processes}"
        trainer.train(TrainingJob(pairs=pairs, start=None, folder=folder, seed=0, on_step=logged.append))

    single = weights(tmp_path / "in 1")
    torch.testing.assert_close(weights(tmp_path / "in 2"), single, atol=1e-5, rtol=0)
    assert max(weight.abs().max() for name, weight in single.items() if "lora_B" in name) > 1e-3
    assert [step["step"] for step in steps[2]] == [1, 2, 3, 4]
    assert [step["loss"] for step in steps[2]] == pytest.approx([step["loss"] for step in steps[1]], abs=1e-3)
    assert CheckpointFolder(tmp_path / "in 2").log.read().pairs == 8
