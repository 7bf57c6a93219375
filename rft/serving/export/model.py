"""A model export: the weights, with all else that their measured accuracy depends on."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from rft.core.arms import ARMS, DPO
from rft.core.config.model import ModelSettings
from rft.core.disk.files import RecordFile, write_lines
from rft.core.disk.places import alias
from rft.core.errors import InputError
from rft.core.hub import local_file
from rft.memory.memory import Memory
from rft.models.checkpoint import CheckpointFolder
from rft.models.generation.chat import ChatFormat
from rft.runs.results.practice import practice_behind_weights
from rft.runs.store.answer_settings import AnswerSettings, stored_config
from rft.runs.store.exports import note_export
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import read_manifest
from rft.runs.store.model_manifest import ModelManifest
from rft.runs.store.trust import refuse_strange_code
from rft.serving.export.card import model_card
from rft.serving.export.destination import Destination
from rft.serving.export.gguf_file import refuse_without_gguf, write_gguf
from rft.serving.export.lessons import save_lessons
from rft.serving.export.modelfile import modelfile
from rft.serving.model import MEMORY_CHANGED

Dtype = Literal["float32", "bfloat16"]

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")


def export_model(
    run: RunFolder,
    kind: Literal["adapter", "merged"],
    destination: Destination,
    dtype: Dtype | None = None,
    *,
    whole_memory: bool = False,
    with_gguf: bool = False,
) -> list[str]:
    """Returns what the user should hear about the export. `dtype` is that of merged weights."""
    measured = ModelManifest.of(run)
    if whole_memory and not measured.recipe.presentation:
        raise InputError(f"No arm of {run.path} has a memory. Remove --with-memory.")
    manifest = (
        measured if whole_memory or ARMS[measured.recommended].with_memory else _without_memory(measured)
    )
    refuse_strange_code(run, stored_config(run), only="model.")
    base, checkpoint = manifest.weights(run.path, DPO.name)
    notes = _local_folders(manifest, kind)
    if manifest.arms != measured.arms:
        notes.append(
            f"The memory is left out, since it quotes the training data and the arm {manifest.recommended} "
            "does not use it. To have it, add --with-memory."
        )
    in_full = checkpoint is not None and not CheckpointFolder(checkpoint).adapter_config.exists()
    if in_full and kind == "adapter":
        raise InputError(f"{run.path} trained all its weights, and has no adapter. Export it --as merged.")
    chat = ChatFormat(base)
    if with_gguf:
        refuse_without_gguf(chat)
    merges = kind == "merged" and checkpoint is not None and not in_full
    if merges and getattr(chat.config, "quantization_config", None):
        raise InputError(
            f"{base.name} is stored quantised, and a merge would lose what was learned. Use --as adapter."
        )
    if checkpoint is None:
        notes.append("No round trained, so this is the base model with the run's prompt, and no adapter.")
    elif not ARMS[manifest.recommended].is_trained:
        notes.append(
            f"Validation data chose the arm {manifest.recommended}, which does not use these weights. "
            "To use them, give rft.load or rft chat the arm dpo."
        )

    merged_dtype = (dtype or "float32") if merges else dtype
    manifest = replace(manifest, kind=kind, merged_dtype=merged_dtype, recipe=_without_paths(manifest.recipe))
    with destination.staged() as folder:
        if kind == "merged":
            _save_whole(base, checkpoint, merged_dtype, folder)
        elif checkpoint:
            _save_adapter(checkpoint, manifest, folder)
        _save_tokenizer(chat, str(base.name), folder)
        _save_decoding(chat, manifest.recipe, folder)
        if kind == "merged" and not chat.vision:
            write_lines(folder / "Modelfile", modelfile(manifest.recipe, chat))
        if with_gguf:
            write_gguf(folder, chat, folder / "model.gguf")
        changed = False
        if shown := manifest.recipe.presentation:
            memory = Memory.open(run.memory)
            saved = save_lessons(memory, RunFolder(folder).memory, None if whole_memory else shown)
            changed = len(memory) != manifest.lessons or _edited_by_hand(memory, read_manifest(run)["id"])
            manifest = replace(manifest, lessons=saved)
        practice = practice_behind_weights(run.summary.read())
        card = model_card(
            manifest, measured, chat, in_full=in_full, memory_changed=changed, practice=practice
        )
        write_lines(folder / "README.md", [card])
        if evidence := run.calibration.get():
            arms = {arm: trials for arm, trials in evidence.arms.items() if arm in manifest.arms}
            RunFolder(folder).calibration.write(replace(evidence, arms=arms))
        RecordFile(folder / destination.manifest, ModelManifest).write(manifest)
    note_export(run, destination.path)
    return [*notes, *[MEMORY_CHANGED] * changed]


def _without_memory(manifest: ModelManifest) -> ModelManifest:
    gone = [arm for arm in manifest.arms if ARMS[arm].with_memory]
    return replace(
        manifest,
        recipe=replace(manifest.recipe, presentation=None),
        eval={arm: score for arm, score in manifest.eval.items() if arm not in gone},
        unmeasured=tuple(arm for arm in manifest.unmeasured if arm not in gone),
        against_base={arm: change for arm, change in manifest.against_base.items() if arm not in gone},
        lessons=0,
    )


def _without_paths(recipe: AnswerSettings) -> AnswerSettings:
    memory = recipe.memory
    return replace(
        recipe,
        model=replace(recipe.model, name=alias(str(recipe.model.name))),
        database=None,
        memory=replace(memory, embedder=alias(memory.embedder), image_embedder=alias(memory.image_embedder)),
    )


def _save_adapter(checkpoint: Path, manifest: ModelManifest, folder: Path) -> None:
    """Without the trainer's probe, whose tokens spell a training problem."""
    for file in checkpoint.glob("adapter_model.*"):
        shutil.copyfile(file, folder / file.name)
    base = {"base_model_name_or_path": manifest.recipe.model.name, "revision": manifest.recipe.revision}
    CheckpointFolder(folder).adapter_config.write(CheckpointFolder(checkpoint).adapter_config.read() | base)


def _save_whole(base: ModelSettings, checkpoint: Path | None, dtype: Dtype | None, folder: Path) -> None:
    import torch
    from peft import PeftModel

    from rft.models.weights import free_memory, is_adapter, load_model, save_weights

    # Never 4-bit weights, whose rounding would swallow the adapter. Without a dtype, they stay as stored.
    precision: Any = getattr(torch, dtype) if dtype else "auto"
    model = load_model(replace(base, quantization=None, device="cpu"), checkpoint, dtype=precision)
    if is_adapter(checkpoint):
        model = PeftModel.from_pretrained(model, str(checkpoint), torch_device="cpu").merge_and_unload()
    # The model's own sampling defaults are about to be replaced, and transformers refuses to save some.
    model.generation_config = type(model.generation_config)()
    save_weights(model, folder)
    del model
    free_memory()


def _save_tokenizer(chat: ChatFormat, base: str, folder: Path) -> None:
    (chat.vision.processor if chat.vision else chat.tokenizer).save_pretrained(folder)
    for name in _PROCESSOR_FILES if chat.vision else ():
        # rft loads a processor without its video part, which transformers would then miss.
        if own := local_file(base, name):
            shutil.copyfile(own, folder / name)


def _save_decoding(chat: ChatFormat, recipe: AnswerSettings, folder: Path) -> None:
    padding = chat.tokenizer.pad_token_id
    settings = {
        "do_sample": bool(recipe.decoding.temperature),
        **(asdict(recipe.decoding) | {"top_k": 0} if recipe.decoding.temperature else {}),
        "repetition_penalty": 1.0,
        "max_new_tokens": recipe.max_tokens,
        "eos_token_id": sorted(chat.stop_ids),
        "pad_token_id": chat.end_of_turn if padding is None else padding,
    }
    write_lines(folder / "generation_config.json", [json.dumps(settings, indent=2), "\n"])


def _edited_by_hand(memory: Memory, run_id: str) -> bool:
    """A bank's lessons may have been edited before the run, so only the run's own can tell."""
    own = (entry for entry in memory.entries() if entry.lesson.run == run_id and entry.history)
    return any(entry.history[-1].kind in ("edited", "deleted", "restored") for entry in own)


def _local_folders(manifest: ModelManifest, kind: str) -> list[str]:
    recipe = manifest.recipe
    needed = {"base model": recipe.model.name if kind == "adapter" else None}
    needed["embedder"] = recipe.memory.embedder if recipe.presentation else None
    return [
        f"The {role} is the folder {name}, which is not in the export. Another machine needs a copy "
        f"of it as {alias(name)}."
        for role, name in needed.items()
        if name and Path(name).is_dir()
    ]
