"""What the routes share: the arms, their prompts and models, the log of answers, and the feedback."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from rft.core.arms import ARMS, BASE, DPO, MEMORY
from rft.core.errors import InputError
from rft.core.types import Example
from rft.memory.embedders.vectors import try_embedder
from rft.memory.memory import Memory
from rft.serving.opening import ModelFolder
from rft.serving.prompting import Prompt, Prompter
from rft.serving.server.answer_log import AnswerLog
from rft.serving.server.chat_request import ChatRequest, too_long
from rft.serving.server.engine import Engine, open_engine
from rft.serving.server.feedback import FeedbackDesk


@dataclass(frozen=True, kw_only=True)
class Service:
    folder: ModelFolder
    prompters: dict[str, Prompter]
    """By arm; the first is the one to recommend."""
    memory: Memory | None
    """None where no arm of the run has one."""
    engine: Engine
    log: AnswerLog
    desk: FeedbackDesk
    prompting: ThreadPoolExecutor
    """One thread, since searching the memory uses every core, and the tokenizers are not for sharing."""

    def prompt(self, chat: ChatRequest) -> tuple[Example, Prompt]:
        """The question with all the turns before it, and its prompt."""
        prompter = self.prompters[chat.model]
        if prompter.chat.vision is None and any(turn.urls for turn in chat.messages):
            raise InputError("This is a text model, which reads no images. Leave them out.")
        # Before the search, since embedding a long text keeps every other request waiting.
        tokens, room = prompter.chat.count_tokens(chat.messages[-1].text), prompter.chat.context_length
        if tokens >= room:
            raise too_long(f"The last message has {tokens:,} tokens, and the model takes {room:,}.")
        question = prompter.question(chat.question(self.log.keep_image))
        if chat.tool_choice == "none" and prompter.prompt_builder.tools(question.example):
            raise InputError("rft does not honour tool_choice=none: the model chooses. Leave it out.")
        return question.whole, prompter.correction(question) or prompter.prompts([question])[0]


@contextmanager
def open_service(
    folder: ModelFolder, arms: Sequence[str] = (), *, hosted_model: str | None = None, logs: bool = True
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
        memory = folder.memory if folder.recipe.presentation else None
        desk = stack.enter_context(closing(FeedbackDesk(folder.files.feedback, folder.recipe, memory)))
        # Every arm has the same tokenizer, and a merged export has a copy of it.
        limits = folder.limits(
            DPO.name if folder.manifest.kind == "merged" and folder.manifest.trained else chosen[0]
        )
        if memory is not None:
            try_embedder(memory.embedder, ())
            desk.catch_up()
        engine = stack.enter_context(closing(open_engine(folder, chosen, hosted_model)))
        if lacking := [arm for arm in arms if arm not in engine.arms]:
            raise InputError(
                f"{lacking[0]} and {chosen[0]} have different weights, and vLLM holds one. Choose."
            )
        yield Service(
            folder=folder,
            prompters={arm: folder.prompter(arm, limits) for arm in engine.arms},
            memory=memory,
            engine=engine,
            log=log,
            desk=desk,
            prompting=stack.enter_context(ThreadPoolExecutor(1)),
        )


def _all_arms(folder: ModelFolder, hosted_model: str | None) -> list[str]:
    arms = folder.manifest.arms
    if hosted_model:
        return [arm for arm in (MEMORY.name, BASE.name) if arm in arms]
    return sorted(arms, key=lambda arm: arm != folder.manifest.recommended)
