"""Measuring an arm again on the run's held-out problems, to see what the changes to its memory have done."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rft.core.arms import ARMS
from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Listener, Request
from rft.core.types import Attempt
from rft.memory.correcting import edited_fields
from rft.method.sampling import TOO_LONG, Draw, Sampler
from rft.runs.results.changes import Remeasured, latest
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.damage import FOR_MEASURING
from rft.runs.store.manifest import stored_splits
from rft.runs.store.trust import refuse_strange_code
from rft.serving.server.service import Service
from rft.serving.server.wire import Refusal

_FOLDER = "served"
# So that a client's request never waits behind the whole held-out set.
_AT_ONCE = 16


@dataclass
class Measurement:
    """One at a time, in a thread of its own."""

    service: Service
    arm: str = ""
    done: int = 0
    total: int = 0
    running: bool = False
    error: str = ""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def obstacle(self) -> str:
        service, folder = self.service, self.service.folder
        if folder.manifest.kind != "run":
            return "An export has no held-out problems. Serve its run to measure."
        if not folder.manifest.eval:
            return "The run has no held-out problems. Measure with `rft eval RUN data.eval=FILE`."
        if not service.with_memory:
            return "No arm that is being served reads the memory."
        if service.hosted_model or not folder.is_as_measured:
            return (
                "Another model than the run's own is answering (--model, --base-model or --dtype), so a "
                "difference would not be the memory's."
            )
        return ""

    def results(self) -> list[Remeasured]:
        """From the disk, so that they outlive the server."""
        return [] if self.obstacle or self.running else latest(self.service.folder.files)

    def start(self, arm: str) -> None:
        self.service.check_arm(arm)
        if self.obstacle or not ARMS[arm].with_memory:
            raise Refusal(400, self.obstacle or f"{arm} does not read the memory.", param="arm")
        with self._lock:
            if self.running:
                raise Refusal(409, f"{self.arm} is being measured. Wait for that to end.")
            self.arm, self.done, self.total, self.running, self.error = arm, 0, 0, True, ""
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            self._measure()
        except (InputError, ServerError, OSError) as error:
            self.error = f"{self.arm} could not be measured. {error}"
        finally:
            self.running = False

    def _measure(self) -> None:
        """Only a problem whose prompt has changed is asked again, so a back end's noise breaks no other."""
        service, folder = self.service, self.service.folder
        run, recipe, prompter = folder.files, folder.recipe, service.prompters[self.arm]
        config = stored_config(run, FOR_MEASURING)
        refuse_strange_code(run, config, only="task.")
        config = replace(config, task=recipe.stored_task(config.task))
        splits, attempts = stored_splits(run), list(run.arm(self.arm))
        edited = {entry.lesson.id for entry in folder.memory.entries() if edited_fields(entry)}
        self.total, unjudged = len(splits.eval), 0
        # A judge elsewhere must not be sent the key that is meant for this back end.
        with recipe.graded(replace(config, backend=folder.backend), splits) as problems:
            sampler = Sampler(
                policy=_Served(service, self.arm),
                task=problems.task,
                max_tokens=recipe.max_tokens,
                form=recipe.form,
                decoding=recipe.decoding,
            )
            for start in range(0, self.total, _AT_ONCE):
                examples, draws = splits.eval[start : start + _AT_ONCE], {}
                prompts = service.prompting.submit(prompter.prompts, list(map(prompter.question, examples)))
                for place, (example, prompt) in enumerate(
                    zip(examples, prompts.result(), strict=True), start
                ):
                    ids = tuple(case.lesson_id for case in prompt.cases)
                    if ids != attempts[place].lesson_ids or edited.intersection(ids):
                        draws[place] = Draw(
                            example=example, messages=prompt.messages, aid="lesson", lesson_ids=ids
                        )
                for place, attempt in zip(
                    draws, sampler.run(list(draws.values()), lambda: None), strict=True
                ):
                    if _is_judged(attempt):
                        attempts[place] = attempt
                    else:
                        unjudged += 1
                self.done = start + len(examples)
        again = run.other_eval(_FOLDER)
        again.split("eval").write(splits.eval)
        again.arm(self.arm).write(attempts)
        if unjudged:
            self.error = (
                f"The grader could not judge {unjudged:,} new answers. They count as they did before."
            )


def _is_judged(attempt: Attempt) -> bool:
    return attempt.grade.verdict != "unknown" or attempt.grade.feedback == TOO_LONG


@dataclass(frozen=True)
class _Served:
    """An arm of the engine, as the loop's sampler wants a model."""

    service: Service
    arm: str

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, list[Completion]]]:
        waiting = [self.service.engine.submit(self.arm, request, Listener()) for request in requests]
        return ((index, [future.result()]) for index, future in enumerate(waiting))

    def count_tokens(self, text: str) -> int:
        return self.service.prompters[self.arm].chat.count_tokens(text)

    def close(self) -> None:
        """The engine is the server's to close."""
