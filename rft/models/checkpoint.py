"""The files of a checkpoint."""

from pathlib import Path

from rft.core.disk.files import RecordFile
from rft.core.results import TrainingResult


class CheckpointFolder:
    """What rft keeps beside the weights."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter_config = RecordFile(path / "adapter_config.json", dict)
        self.adapter_weights = path / "adapter_model.safetensors"
        self.log = RecordFile(path / "training.json", TrainingResult)
        self.probe = RecordFile(path / "probe.json", dict[str, list[int] | list[float]])
