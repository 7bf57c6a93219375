"""Optional logging to TensorBoard or Weights & Biases, as one run across rounds and resumes."""

import dataclasses
import importlib.util
from functools import cached_property
from typing import Any

from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.results import Accuracy, RoundResult, RunSummary
from rft.models.checkpoint import CheckpointFolder
from rft.models.training.protocol import OnStep
from rft.runs.store.folder import RunFolder


def check_tracker(name: str | None) -> None:
    if name and importlib.util.find_spec(name) is None:
        raise InputError(f'tracker={name} is not installed. Run pip install ".[{name}]".')


@dataclasses.dataclass
class Tracker:
    """Does nothing unless `config.tracker` names one. `train/` is by step, the other figures by round."""

    config: Config
    run: RunFolder
    run_id: str

    def steps_of(self, number: int) -> OnStep:
        logs = (CheckpointFolder(self.run.round(earlier).checkpoint).log for earlier in range(1, number))
        before = sum(int(step["step"]) for log in logs if log.exists() for step in log.read().steps[-1:])

        def on_step(log: dict[str, float]) -> None:
            values = {f"train/{name}": value for name, value in log.items() if name != "step"}
            self._log(values, "step", before + int(log["step"]))

        return on_step

    def round(self, result: RoundResult) -> None:
        counts = {
            name: getattr(result, name) for name in ("unsolved", "solved_on_retry", "solved_on_resampling")
        }
        counts |= {f"pairs/{source}": count for source, count in result.pairs.items()}
        values = {f"round/{name}": count for name, count in counts.items()}
        self._log(values | _accuracies("validation", result.validation), "round", result.round)

    def summary(self, summary: RunSummary) -> None:
        self._log(_accuracies("held_out", summary.eval), "round", len(summary.rounds))

    def close(self) -> None:
        if writer := vars(self).pop("_writer", None):
            (writer.finish if self.config.tracker == "wandb" else writer.close)()

    def _log(self, values: dict[str, float], axis: str, place: int) -> None:
        if self.config.tracker == "wandb":
            self._writer.log(values | {axis: place})
        elif self.config.tracker:
            for name, value in values.items():
                self._writer.add_scalar(name, value, place)
            self._writer.flush()

    @cached_property
    def _writer(self) -> Any:
        if self.config.tracker == "tensorboard":
            from torch.utils.tensorboard import SummaryWriter

            return SummaryWriter(str(self.run.tensorboard))
        import wandb

        settings = dataclasses.asdict(self.config)
        writer = wandb.init(id=self.run_id, resume="allow", name=str(self.run.path), config=settings)
        # Its own step counter cannot go back, as training does when it resumes from a snapshot.
        writer.define_metric("*", step_metric="round")
        writer.define_metric("train/*", step_metric="step")
        return writer


def _accuracies(prefix: str, arms: dict[str, Accuracy]) -> dict[str, float]:
    return {
        f"{prefix}{'_made_up' * bool(score.made_up)}/{arm}": score.accuracy for arm, score in arms.items()
    }
