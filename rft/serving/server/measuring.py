"""Measuring an arm again on the run's held-out problems, with the model that is being served."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from rft.core.errors import InputError, ServerError
from rft.core.generation import Completion, Listener, Request
from rft.method.sampling import Draw, Sampler
from rft.runs.results.changes import Remeasured, since_the_run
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
    result: Remeasured | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def start(self, arm: str) -> None:
        with self._lock:
            if self.running:
                raise Refusal(409, f"{self.arm} is being measured. Wait for that to end.")
            self.arm, self.done, self.total, self.running, self.error, self.result = arm, 0, 0, True, "", None
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        try:
            self.result = self._measure()
        except (InputError, ServerError, OSError) as error:
            self.error = str(error)
        finally:
            self.running = False

    def _measure(self) -> Remeasured:
        service, run, recipe = self.service, self.service.folder.files, self.service.folder.recipe
        config, prompter = stored_config(run, FOR_MEASURING), service.prompters[self.arm]
        refuse_strange_code(run, config, only="task.")
        splits, attempts = stored_splits(run), []
        self.total = len(splits.eval)
        with recipe.graded(replace(config, task=recipe.stored_task(config.task)), splits) as problems:
            sampler = Sampler(
                policy=_Served(service, self.arm),
                task=problems.task,
                max_tokens=recipe.max_tokens,
                form=recipe.form,
                decoding=recipe.decoding,
            )
            for start in range(0, self.total, _AT_ONCE):
                examples = splits.eval[start : start + _AT_ONCE]
                prompts = service.prompting.submit(prompter.prompts, list(map(prompter.question, examples)))
                draws = [
                    Draw(
                        example=example,
                        messages=prompt.messages,
                        aid="lesson",
                        lesson_ids=tuple(case.lesson_id for case in prompt.cases),
                    )
                    for example, prompt in zip(examples, prompts.result(), strict=True)
                ]
                attempts += sampler.run(draws, lambda: None)
                self.done = len(attempts)
        again = run.other_eval(_FOLDER)
        again.split("eval").write(splits.eval)
        again.arm(self.arm).write(attempts)
        return next(one for one in since_the_run(run, again) if one.arm == self.arm)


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
