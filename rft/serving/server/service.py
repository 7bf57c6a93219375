"""What the routes share: the arms, their prompts and models, the log of answers, and the feedback."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rft.core.arms import ARMS, BASE, DPO, MEMORY
from rft.core.config.model import ServerSettings
from rft.core.errors import InputError
from rft.memory.embedders.vectors import try_embedder
from rft.runs.store.feedback import Feedback
from rft.serving.assessing import Assessor
from rft.serving.opening import ModelFolder
from rft.serving.prompting import Prompter
from rft.serving.server.answer_log import AnswerLog
from rft.serving.server.desk import FeedbackDesk
from rft.serving.server.engine import Engine, open_engine
from rft.serving.server.fallback import Fallback
from rft.serving.server.wire import Refusal


@dataclass(frozen=True, kw_only=True)
class Service:
    folder: ModelFolder
    prompters: dict[str, Prompter]
    """By arm; the first is the one to recommend."""
    assessors: dict[str, Assessor]
    sends_rows: bool
    hosted_model: str | None
    engine: Engine
    fallback: Fallback | None
    logs: bool
    log: AnswerLog
    desk: FeedbackDesk
    prompting: ThreadPoolExecutor
    """One thread, since searching the memory uses every core, and the tokenizers are not for sharing."""

    @property
    def with_memory(self) -> list[str]:
        return [arm for arm in self.prompters if ARMS[arm].with_memory]

    def check_arm(self, arm: str) -> None:
        if arm not in self.prompters:
            message = f"There is no model {arm[:100]!r}. The models are {', '.join(self.prompters)}."
            raise Refusal(404, message, code="model_not_found", param="model")

    def keep_for_training(self, answer: Feedback) -> None:
        """A fallback's. The caller gets it even if the disk is full."""
        try:
            if self.logs:
                self.folder.files.feedback.put(answer)
        except (OSError, InputError) as error:
            logging.getLogger("uvicorn.error").error("The fallback's answer could not be kept: %s", error)

    def answer(self, id: str, param: str = "id") -> Feedback:
        """One that was given earlier, to whoever has its id."""
        if answer := self.folder.files.feedback.get(id) or self.log.get(id):
            return answer
        message = "There is no answer with this id. Give the id of a recent, finished completion."
        raise Refusal(404, message, code="completion_not_found", param=param)


@contextmanager
def open_service(
    folder: ModelFolder,
    arms: Sequence[str] = (),
    *,
    hosted_model: str | None = None,
    logs: bool = True,
    rows: bool = False,
    fallback: tuple[str, ServerSettings] | None = None,
) -> Iterator[Service]:
    """`hosted_model` is the name of any model at the folder's URL, which then stands for the base model."""
    chosen = list(dict.fromkeys(arms)) or _all_arms(folder, hosted_model)
    for arm in chosen:
        folder.weights(arm)
        if hosted_model and ARMS[arm].is_trained:
            raise InputError(
                f"--model has weights of its own, so it has no arm {arm}. Use --arm {MEMORY.name}."
            )
    with ExitStack() as stack:
        place = folder.files.served if logs else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context(closing(AnswerLog(place, on_disk=logs)))
        corrections = stack.enter_context(closing(folder.corrections))
        desk = stack.enter_context(closing(FeedbackDesk(corrections)))
        # Every arm has the same tokenizer, and a merged export has a copy of it.
        limits = folder.limits(
            DPO.name if folder.manifest.kind == "merged" and folder.manifest.trained else chosen[0]
        )
        if folder.recipe.presentation:
            try_embedder(folder.memory.embedder, ())
            corrections.catch_up()
        assessors = _assessors(folder, chosen, bool(arms), hosted_model)
        if rows and (not folder.checker.needs_database or folder.checker.obstacle):
            raise InputError("--rows needs a run with task=sql, and its database. Name that with --database.")
        engine = stack.enter_context(closing(open_engine(folder, list(assessors), hosted_model)))
        if lacking := [arm for arm in arms if arm not in engine.arms]:
            raise InputError(
                f"{lacking[0]} and {chosen[0]} have different weights, and vLLM holds one. Choose."
            )
        yield Service(
            folder=folder,
            prompters={arm: folder.prompter(arm, limits) for arm in engine.arms},
            assessors=assessors,
            sends_rows=rows,
            hosted_model=hosted_model,
            engine=engine,
            fallback=fallback and stack.enter_context(closing(Fallback(*fallback, folder, limits))),
            logs=logs,
            log=log,
            desk=desk,
            prompting=stack.enter_context(ThreadPoolExecutor(1)),
        )


def _assessors(
    folder: ModelFolder, arms: list[str], are_named: bool, hosted_model: str | None
) -> dict[str, Assessor]:
    """An arm that nobody asked for is left out if it cannot have the precision."""
    assessors = {}
    for arm in arms:
        try:
            assessors[arm] = folder.assessor(arm, is_own_model=not hosted_model)
        except InputError:
            if are_named or not assessors:
                raise
            folder.progress.say(f"The arm {arm} cannot have that precision, and is not served.")
    return assessors


def _all_arms(folder: ModelFolder, hosted_model: str | None) -> list[str]:
    arms = folder.manifest.arms
    if hosted_model:
        return [arm for arm in (MEMORY.name, BASE.name) if arm in arms]
    return sorted(arms, key=lambda arm: arm != folder.manifest.recommended)
