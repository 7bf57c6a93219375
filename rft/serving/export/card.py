"""A model export's README.md. It is made to be published, so it holds no data, path, address or key."""

import re
from pathlib import Path

import yaml

from rft.core.arms import ARMS, DPO
from rft.core.results import without_answer
from rft.core.terminal import counted
from rft.models.generation.chat import ChatFormat
from rft.runs.store.model_manifest import EXPORT_MANIFEST, ModelManifest
from rft.tasks.kinds import kind_of

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def model_card(
    manifest: ModelManifest,
    measured: ModelManifest,
    chat: ChatFormat,
    *,
    in_full: bool,
    memory_changed: bool,
    practice: int = 0,
) -> str:
    """`measured` is the run's, with any arms that the export lacks. `practice` is what the weights had."""
    recipe, adapter = manifest.recipe, manifest.kind == "adapter" and manifest.trained
    base = str(recipe.model.name)
    header = {
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "image-text-to-text" if chat.vision else "text-generation",
        "tags": ["rft", "reflection-fine-tuning"],
    } | ({"base_model": base} if _on_hub(base) else {})
    if not manifest.trained:
        what = "The prompt and memory for" if recipe.presentation else "The prompt for"
    elif adapter:
        what = "A LoRA adapter for"
    else:
        what = "A full fine-tune of" if in_full else f"A LoRA merged into {manifest.merged_dtype} weights of"
    revision = f" at revision `{recipe.revision}`" if recipe.revision else ""
    blocks = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {what} {_named(base)}",
        f"Made with rft (`method={recipe.method}`) for `task={recipe.task}`, from {_named(base)}{revision}. "
        "The base model's licence applies.",
        *[f"Beside the data, its training drew on {counted(practice, 'made-up problem')}. None was measured."]
        * bool(practice),
        "## Measured accuracy",
        *(
            [_table(measured), "On held-out problems, with Wilson's intervals and McNemar's exact test."]
            if measured.eval
            else ["None: the run had no held-out problems."]
        ),
        f"Validation data chose **{manifest.recommended}**.",
        *_caveats(manifest, memory_changed),
        *["The memory, and so the arms with lessons, are not in this export."]
        * (manifest.arms != measured.arms),
        "## Use",
        _fenced(
            'import rft\n\nwith rft.load("PATH") as model:\n    print(model.answer("A question").final)',
            "python",
        ),
        *_without_rft(manifest, chat),
        *_memory(manifest),
    ]
    return "\n\n".join(blocks) + "\n"


def _table(manifest: ModelManifest) -> str:
    lines = [
        "| Arm | Is | Correct | Accuracy | 95% interval | Unreadable | Cut off | Against base |",
        "|---" * 8 + "|",
    ]
    for arm in manifest.arms:
        score, change = manifest.eval[arm], manifest.against_base.get(arm)
        against = f"{change.fixed} fixed, {change.broken} broken, p = {change.p_value:.2g}" if change else ""
        lines.append(
            f"| {arm} | {ARMS[arm].description} | {score.correct}/{score.total} | {score.accuracy:.3f} "
            f"| {score.ci95[0]:.3f}-{score.ci95[1]:.3f} | {without_answer(score) / score.total:.0%} "
            f"| {score.truncated / score.total:.0%} | {against} |"
        )
    return "\n".join(lines)


def _caveats(manifest: ModelManifest, memory_changed: bool) -> list[str]:
    caveats = {
        "No round trained, so the trained model is the base model.": (
            not manifest.trained and DPO.name in manifest.arms
        ),
        "The figures were measured on 4-bit base weights, and not on these merged ones.": (
            manifest.kind == "merged" and manifest.recipe.model.quantization
        ),
        "The figures were measured before rounding to bfloat16, which changes some answers.": (
            manifest.merged_dtype == "bfloat16"
        ),
        "The memory has been changed, so the arms with lessons may now score differently.": memory_changed,
    }
    return [text for text, applies in caveats.items() if applies]


def _without_rft(manifest: ModelManifest, chat: ChatFormat) -> list[str]:
    recipe = manifest.recipe
    system = (
        f"after a system turn of `recipe.instruction` and `recipe.system` in `{EXPORT_MANIFEST}`, with blank "
        "lines between them. These may quote the training data."
    )
    temperature, top_p = recipe.decoding.temperature, recipe.decoding.top_p
    how = f"at temperature {temperature:g} and top_p {top_p:g}" if temperature else "greedily (temperature 0)"
    blocks = [
        f"Without rft, decode {how} for at most {recipe.max_tokens} tokens, as in "
        "`generation_config.json`. Put the question in the user's turn, "
        + (system if recipe.instruction or recipe.system else "with no system turn.")
    ]
    if kind_of(recipe.task).needs.shows_options:
        blocks.append("Options follow the question, one to a line, as `A. text`.")
    if recipe.prefaces:
        blocks.append(
            "rft puts the stored values that a question names before it, and the tables that it needs if the "
            "system turn has none. `Model.messages` gives that prompt. Without it, some answers will differ."
        )
    if recipe.form:
        held = {"calls": "the tools' schemas", "options": "the options' letters"}
        blocks.append(
            f"The figures were measured with decoding held to {held.get(recipe.form.kind, 'a form')}, "
            f"which is `recipe.form` in `{EXPORT_MANIFEST}`. Without that, some answers will differ."
        )
    if recipe.tools:
        blocks.append(f"Give the chat template the tools in `recipe.tools` of `{EXPORT_MANIFEST}`.")
    given = {"chat template": chat.template_kwargs, "processor": chat.vision and chat.vision.processor_kwargs}
    for part, settings in given.items():
        if settings:
            blocks += [f"Give the {part} these arguments:", _fenced(repr(settings), "python")]
    return blocks


def _memory(manifest: ModelManifest) -> list[str]:
    if manifest.recipe.presentation is None:
        return []
    return [
        "## Memory",
        f"`memory/` holds {manifest.lessons:,} entries: lessons, cases and any practice, with the training "
        "questions, images and answers that they came from. `rft memory list PATH` shows them. "
        "The arms with lessons need `rft.load`, whose "
        f"`messages(question)` gives the prompt for any client. `{EXPORT_MANIFEST}` has the settings.",
    ]


def _on_hub(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name))


def _named(model: str) -> str:
    """A local model is known by its folder's name alone."""
    return f"`{model if _on_hub(model) else Path(model).name.replace('`', '')}`"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
