"""What there is to answer with, described alike for a run and for a model export."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from rft.core.arms import ARMS, BASE, DELIVERED
from rft.core.config.model import ModelSettings
from rft.core.disk.files import RecordFile
from rft.core.disk.places import real_place
from rft.core.errors import InputError
from rft.core.results import Accuracy, Comparison
from rft.models.checkpoint import CheckpointFolder
from rft.runs.store.answer_settings import AnswerSettings, finished_summary, stored_config
from rft.runs.store.damage import FOR_ANSWERS, refuse_damaged_weights
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import read_manifest

EXPORT_FORMAT = 1
EXPORT_MANIFEST = "rft-export.json"


@dataclass(frozen=True, kw_only=True)
class ModelManifest:
    """A model export's manifest."""

    format: int = EXPORT_FORMAT
    kind: Literal["run", "adapter", "merged"]
    recipe: AnswerSettings
    trained: bool
    """If not, the `dpo` arms are the base model."""
    merged_dtype: Literal["float32", "bfloat16"] | None = None
    """What an adapter was merged into. Loading at a lower precision would round its effect away."""
    recommended: str
    eval: dict[str, Accuracy]
    against_base: dict[str, Comparison]
    lessons: int
    unmeasured: tuple[str, ...] = ()
    """The arms of a run that had no held-out problems."""
    run_id: str | None = None
    """By which `from_run` finds the run that an export's feedback is for."""

    @classmethod
    def of(cls, run: RunFolder) -> "ModelManifest":
        config, summary = stored_config(run, FOR_ANSWERS), finished_summary(run)
        return cls(
            kind="run",
            recipe=AnswerSettings.of(run, config),
            trained=bool(summary.best_round) or run.adapter.exists(),
            recommended=summary.recommended or BASE.name,
            eval=summary.eval,
            unmeasured=() if summary.eval else tuple(summary.arms),
            against_base=summary.against_base,
            lessons=summary.lessons,
            run_id=read_manifest(run)["id"],
        )

    @classmethod
    def read(cls, folder: Path) -> "ModelManifest":
        manifest = folder / EXPORT_MANIFEST
        if not manifest.exists():
            if not RunFolder(folder).manifest.exists():
                RunFolder(folder).refuse_lost_manifest()
                raise InputError(
                    f"{folder} is neither a run nor a model export: it has no manifest.json or "
                    f"{EXPORT_MANIFEST}. Give the folder of one."
                )
            return cls.of(RunFolder(folder))
        header = export_header(manifest)
        if header is None:
            raise InputError(f"{manifest} is damaged. Export the run again.")
        if header["format"] > EXPORT_FORMAT:
            raise InputError(
                f"{folder} has format {header['format']}; this rft reads {EXPORT_FORMAT}. Upgrade rft."
            )
        if header.get("kind") not in ("adapter", "merged"):
            raise InputError(f"{folder} holds data, not a model. Export the run with --as adapter or merged.")
        refuse_damaged_weights(folder)
        stored = RecordFile(manifest, cls).read()
        base = replace(stored.recipe.model, name=real_place(str(stored.recipe.model.name)))
        return replace(stored, recipe=replace(stored.recipe, model=base))

    @property
    def arms(self) -> tuple[str, ...]:
        return tuple(arm for arm in DELIVERED if arm in (*self.eval, *self.unmeasured))

    def weights(self, folder: Path, arm: str) -> tuple[ModelSettings, Path | None]:
        """The model to load for an arm, and the checkpoint to put on it."""
        base, adapted = self.recipe.model, self.trained and ARMS[arm].is_trained
        if self.kind == "merged" and (adapted or not self.trained):
            whole = replace(base, name=str(folder))
            dtype = base.dtype if base.dtype == "int8" else self.merged_dtype
            return (replace(whole, dtype=dtype, quantization=None) if dtype else whole), None
        if not adapted:
            return base, None
        checkpoint = RunFolder(folder).adapter if self.kind == "run" else folder
        if not checkpoint.is_dir() or (
            self.kind == "adapter" and not CheckpointFolder(folder).adapter_config.exists()
        ):
            raise InputError(f"The trained weights are missing from {checkpoint}. Restore them.")
        return base, checkpoint


def export_header(manifest: Path) -> dict | None:
    """The manifest of an export of any kind and format, or None if `manifest` is not one."""
    try:
        values = json.loads(manifest.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return None
    return values if isinstance(values, dict) and isinstance(values.get("format"), int) else None
