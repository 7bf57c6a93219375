"""Many cases from the command line: replies that outlive a crash, and lessons for a memory."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rft.core.disk.files import RecordStream
from rft.core.errors import InputError
from rft.core.generation import Completion
from rft.core.identity import digest
from rft.core.types import Lesson, Message
from rft.data.parsing.problem_ids import identified
from rft.method.agent.critic import Critic
from rft.method.mistakes import Mistake
from rft.method.reflection import read_paragraph, read_reflection

_SECONDS_BETWEEN_SAVES = 10


@dataclass(frozen=True)
class _Saved:
    key: str
    reply: Completion


def finish_replies(
    critic: Critic, mistakes: Sequence[Mistake], prompts: Sequence[list[Message]], partial: Path
) -> list[Completion]:
    """Every case's reply. `partial` keeps the finished ones for a repeat with the same model and settings."""
    settings, stream = critic.settings, RecordStream(partial, _Saved)
    sampling = settings.model_name_or_path, settings.temperature, settings.max_tokens, settings.seed
    keys = [
        digest(sampling, index, mistake.example.id, *(turn["content"] for turn in prompt))
        for index, (mistake, prompt) in enumerate(zip(mistakes, prompts, strict=True))
    ]
    try:
        done = {saved.key: saved for saved in stream}
    except InputError:
        raise InputError(f"{partial} is damaged. Delete it, and run again.") from None
    waiting = [index for index, key in enumerate(keys) if key not in done]
    if waiting:
        saved_at = time.monotonic()
        replies = critic.replies([mistakes[i] for i in waiting], [prompts[i] for i in waiting])
        try:
            with critic.progress.stage("reflecting", len(keys), len(keys) - len(waiting)) as tick:
                for place, reply in replies:
                    key = keys[waiting[place]]
                    done[key] = _Saved(key, Completion(reply.text, reply.finish))
                    tick()
                    if settings.url or time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        stream.write(done.values())
                        saved_at = time.monotonic()
        finally:
            if done:
                stream.write(done.values())
    return [done[key].reply for key in keys]


def lesson_question(mistake: Mistake) -> str:
    example = mistake.example
    if not (question := example.question or example.columns["task_context"]):
        raise InputError(
            f"{example.origin} has no question or task_context, by which a memory finds lessons. Add one."
        )
    return question


def to_lesson(mistake: Mistake, prompt: list[Message], reply: Completion) -> Lesson:
    """As in the loop, a reply that the screen refuses leaves the worked case without written advice."""
    example, reflection = mistake.example, read_reflection(mistake, prompt, reply)
    return Lesson(
        lesson=reflection.lesson,
        question=lesson_question(mistake),
        images=example.images,
        answer=example.answer,
        wrong_answer=reflection.wrong_answer,
        reflection=read_paragraph(reply),
        error_type=reflection.error_type or "other",
        # So that a run whose problem shows these pictures is not handed its answer.
        sources=identified(example).source_keys if example.images else (),
    )
