"""A run or a model export, opened for answering: each arm's weights and prompts, around one memory."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rft.core.arms import ARMS
from rft.core.config.model import BackendSettings, ModelSettings
from rft.core.config.schema import Config
from rft.core.errors import InputError
from rft.core.generation import Policy
from rft.core.progress import Progress, quieten_libraries
from rft.memory.embedders.vectors import try_embedder
from rft.memory.memory import Memory
from rft.method.answering.answerer import Answerer
from rft.method.answering.familiarity import Neighbourhood
from rft.method.answering.objections import Objector
from rft.method.setup import make_retriever, open_memory, open_policy
from rft.models.checkpoint import CheckpointFolder
from rft.runs.planning.limits import TokenLimits
from rft.runs.results.confidence import calibration_of
from rft.runs.store.evidence import Evidence
from rft.runs.store.folder import RunFolder
from rft.runs.store.model_manifest import ModelManifest
from rft.serving.assessing import Assessor
from rft.serving.checking import Checker
from rft.serving.corrections import Corrections
from rft.serving.prompting import Prompter
from rft.tasks.kinds import kind_of
from rft.tasks.presentation import Presentation

_DEVICES = ("auto", "cuda", "mps", "cpu")
_DTYPES = ("float32", "bfloat16", "float16", "int8")


class ModelFolder:
    """The arguments are those of `rft.load`. No weights load here."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        backend: BackendSettings,
        *,
        device: str = "auto",
        dtype: str | None = None,
        base_model: str | os.PathLike[str] | None = None,
        trust_remote_code: bool = False,
        precision: float | None = None,
        database: str | os.PathLike[str] | None = None,
    ) -> None:
        quieten_libraries()
        if precision is not None and not (isinstance(precision, int | float) and 0 < precision < 1):
            raise InputError(
                f"A precision of {precision!r} cannot be had. Give one between 0 and 1, such as 0.9."
            )
        if device not in _DEVICES:
            raise InputError(f"There is no device {device!r}. The choices are {', '.join(_DEVICES)}.")
        if dtype not in (None, *_DTYPES):
            raise InputError(f"There is no dtype {dtype!r}. The choices are {', '.join(_DTYPES)}.")
        self.path = Path(path).expanduser().absolute()
        self.files = RunFolder(self.path)
        self.manifest = ModelManifest.read(self.path)
        self.recipe = self.manifest.recipe
        self.backend = backend
        self.progress = Progress()
        self._device, self._dtype, self._base_model = device, dtype, base_model
        self._trusted, self._precision = trust_remote_code, precision
        if database is not None:
            self.recipe = replace(self.recipe, database=os.fspath(database))
        self.checker = Checker(self.recipe, self.files)
        if database is not None:
            self._try_database()

    def _try_database(self) -> None:
        if not self.checker.needs_database:
            raise InputError(f"The task {self.recipe.task} has no database. Leave it out.")
        if obstacle := self.checker.obstacle:
            raise InputError(f"{obstacle} Name the one that the model was trained for.")

    @cached_property
    def memory(self) -> Memory:
        return open_memory(self.path, Config(memory=self.recipe.memory))

    @cached_property
    def corrections(self) -> Corrections:
        memory = self.memory if self.recipe.presentation else None
        return Corrections(self.files.feedback, memory, self.checker)

    @property
    def is_as_measured(self) -> bool:
        return self._base_model is None and self._dtype in (None, self.recipe.model.dtype)

    def weights(self, arm: str) -> tuple[ModelSettings, Path | None]:
        """The model that an arm loads, and the checkpoint that it puts on it."""
        if arm not in self.manifest.arms:
            arms = ", ".join(self.manifest.arms)
            raise InputError(f"{self.path} has no arm {arm!r} to load. Its arms are {arms}.")
        settings, checkpoint = self.manifest.weights(self.path, arm)
        if settings.trust_remote_code and not self._trusted:
            raise InputError(
                f"{settings.name} runs code of its own. If you trust it, say so: --trust-remote-code, or in "
                "Python trust_remote_code=True."
            )
        if self._base_model is not None and settings.name != str(self.path):
            settings = replace(settings, name=os.fspath(self._base_model))
        dtype = self._dtype or settings.dtype
        return replace(
            settings, device=self._device, dtype=dtype, trust_remote_code=self._trusted
        ), checkpoint

    def assessor(self, arm: str, *, is_own_model: bool = True) -> Assessor:
        """Raises InputError if the arm cannot have the precision that was asked for."""
        self.weights(arm)
        answerer, evidence, calibration = self._answerer, self._evidence, None
        if evidence and is_own_model:
            has_memory = any(one.nearness is not None for one in evidence.arms.get(arm, ())) and self._around
            calibration = calibration_of(
                evidence, arm, memory=bool(has_memory), check=not self.checker.obstacle
            )
        threshold = None
        if self._precision is not None:
            if not is_own_model:
                raise InputError("Only the run's own model was validated. Remove --model or --precision.")
            if calibration is None:
                raise InputError(
                    f"{self.path} is from an earlier release, and has no calibration for a precision. "
                    "Leave the precision out, or train on with from_run."
                )
            threshold = calibration.threshold(self._precision)
        around = self._around if calibration and calibration.uses_memory else None
        return Assessor(
            answerer=answerer,
            calibration=calibration,
            neighbourhood=around,
            objector=self.objector if around and not self.checker.obstacle else None,
            threshold=threshold,
        )

    @cached_property
    def _answerer(self) -> Answerer:
        answerer = Answerer(self.checker.task, self.objector if self.recipe.revises else None)
        if self.checker.obstacle:
            self.progress.say(
                f"{self.checker.obstacle}\nAnswers are not run or mended, so they have no rows, may fail, "
                "and fall short of the measured accuracy. Give --database, or in Python database=."
            )
        if self.recipe.revises and not self.files.memory.exists():
            self.progress.say(
                "This model was measured with its lessons in the check, and has none here. "
                "Export it with --with-memory."
            )
        return answerer

    @cached_property
    def objector(self) -> Objector:
        memory = self.memory if self.files.memory.exists() else None
        return Objector(memory, kind_of(self.recipe.task).parts(self.checker.task))

    @cached_property
    def _evidence(self) -> Evidence | None:
        evidence = self.files.calibration.get()
        if evidence and evidence.made_up:
            self.progress.say("Confidence was calibrated on made-up problems. Expect it to be too high.")
        return evidence

    @cached_property
    def _around(self) -> Neighbourhood | None:
        """An arm without the memory can answer where there is none, or its embedder is not to be had."""
        if not self.files.memory.exists():
            return None
        try:
            try_embedder(self.memory.embedder, ())
        except InputError as error:
            self.progress.say(f"{error}\nConfidence must do without the memory.")
            return None
        return Neighbourhood(self.memory, self.checker.asking)

    def limits(self, arm: str) -> TokenLimits:
        """Loads the arm's tokenizer."""
        settings, used = self.weights(arm)[0], self.recipe.revision
        limits = self.recipe.limits(settings, self.backend)
        if used and limits.chat and (now := limits.chat.revision) and now != used:
            self.progress.say(f"{settings.name} is now at revision {now}; the run used {used}.")
        return limits

    def policy(self, arm: str, limits: TokenLimits, context_length: int | None = None) -> Policy:
        assert limits.chat is not None
        checkpoint = self.weights(arm)[1]
        adapter = CheckpointFolder(checkpoint).adapter_config if checkpoint else None
        policy = open_policy(
            limits,
            self.backend.name,
            self.progress,
            log=self.files.vllm_log,
            lora_rank=adapter.read().get("r") if adapter and adapter.exists() else None,
            context_length=min(context_length or limits.chat.context_length, limits.chat.context_length),
        )
        policy.use(checkpoint)
        return policy

    def prompter(self, arm: str, limits: TokenLimits) -> Prompter:
        chat = limits.chat
        assert chat is not None
        return Prompter(
            prompt_builder=limits.problems.prompt_builder,
            system=self.recipe.system,
            chat=chat,
            max_tokens=self.recipe.max_tokens,
            max_images=limits.config.model.max_images,
            retriever=make_retriever(limits, self.memory, chat.count_tokens)
            if ARMS[arm].with_memory
            else None,
            shown=self.recipe.presentation or Presentation(k=0),
            form=self.recipe.form,
        )
