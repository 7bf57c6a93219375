"""The typed config. Every key and default is here, or in a module beside this one."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.config.data import DataSettings
from rft.core.config.fields import number, one_of
from rft.core.config.methods import METHODS, Method
from rft.core.config.model import BackendSettings, ModelSettings, ServerSettings
from rft.core.config.task import TaskSettings
from rft.core.config.training import DpoSettings, LoraSettings
from rft.core.errors import InputError, nearest

CORRECTIONS = ("check_again", "own_hint", "true_hint", "lessons", "resample")
CONDITIONS = ("detect", "locate", *CORRECTIONS)


@dataclass
class ReflectorSettings(ServerSettings):
    kind: str = one_of("self", "model", "server")
    name: str | None = None
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    temperature: float = number(0.7, ge=0, le=2)
    max_tokens: int | None = number(None, ge=1)
    max_prompt_tokens: int = number(2048, ge=256)
    max_calls: int | None = number(2000, ge=0)


@dataclass
class SamplingSettings:
    n: int = number(4, ge=1)
    retries: int | None = number(None, ge=1)
    waves: int | None = number(None, ge=0, le=99)
    shortcuts: bool = True
    max_tokens: int | None = number(None, ge=1)
    temperature: float = number(0.8, ge=0, le=2)
    top_p: float = number(1.0, gt=0, le=1)
    max_problems: int | None = number(10_000, ge=1)
    constrain: Any = one_of("auto", True, False)


@dataclass
class MemorySettings:
    k: int | None = number(None, ge=0)
    background: int | None = number(None, ge=0)
    form: str | None = one_of(None, "turns", "notes")
    written: bool | None = None
    per_answer: int | None = number(None, ge=1)
    min_similarity: float = number(0.2, ge=-1, le=1)
    max_tokens: int | None = number(None, ge=1)
    solved_share: float = number(0.25, ge=0, le=1)
    bank: str | None = None
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    image_embedder: str = "facebook/dinov2-small"


@dataclass
class PairSettings:
    gold: Any = one_of("auto", True, False)
    truncated: Any = one_of("auto", True, False)
    per_problem: int = number(1, ge=1)
    replay: float = number(1.0, ge=0, le=1)
    correction_repeats: int = number(6, ge=1, le=100)
    prompt: str = one_of("bare", "with_lessons")


@dataclass
class WarmupSettings:
    """Supervised training: on the data's answers before the first round, or on other rows in its place."""

    answers: Any = one_of("auto", True, False)
    traces: bool = False
    file: str | None = None
    learning_rate: float | None = number(None, gt=0)
    epochs: float = number(1.0, gt=0)


@dataclass
class EvaluationSettings:
    with_memory: bool = True
    temperature: float | None = number(None, ge=0, le=2)
    pass_at: int | None = number(None, ge=1)
    sets: dict[str, str] = field(default_factory=dict)
    """Further held-out sets, by name."""


@dataclass
class DiagnoseSettings:
    run: str | None = None
    """A finished run, whose model, task, held-out problems and memory are diagnosed."""
    answers: str = one_of("auto", "given", "own")
    """The answers in the data, or the model's own; `auto` takes the data's if it has any."""
    steps_key: str | None = None
    """The column that lists a given answer's steps."""
    mistake_key: str | None = None
    """The column with the position of a given answer's first wrong step, from 0; empty if none is wrong."""
    balanced: int | None = number(None, ge=2)
    """Examine a seeded subset of this size, half right and half wrong."""
    conditions: Any = "all"  # str | list[str], which OmegaConf cannot express
    """What to ask: `all`, one of `CONDITIONS`, or a list of them."""
    rounds: int = number(3, ge=1, le=100)
    """Rounds of revision, of which `check_again` is the first."""
    temperature: float = number(0.0, ge=0, le=2)
    """Of first answers and revisions. The control is sampled at `sampling.temperature`."""
    reply_tokens: int | None = number(None, ge=1)
    """The limit for a verdict or a step's number."""
    judge: bool = True
    """Whether the reflector gives each wrong answer an error type."""

    def chosen_conditions(self) -> tuple[str, ...]:
        if self.conditions == "all":
            return CONDITIONS
        names = list(map(str, self.conditions if isinstance(self.conditions, list) else [self.conditions]))
        for name in names or [""]:
            if name not in CONDITIONS:
                raise InputError(
                    f"diagnose.conditions has no {name!r}. Did you mean {nearest(name, CONDITIONS)}? "
                    f"Give one, or a list as in 'diagnose.conditions=[{','.join(CONDITIONS)}]'."
                )
        # A hint of its own is the step that the model blames.
        needed = {*names, "locate"} if "own_hint" in names else names
        return tuple(name for name in CONDITIONS if name in needed)


@dataclass
class Config:
    run_dir: str | None = None
    from_run: str | None = None
    seed: int = number(0, ge=0)
    rounds: int = number(2, ge=1)
    method: str = one_of(*METHODS)
    prompts: str | None = None
    tracker: str | None = one_of(None, "tensorboard", "wandb")
    model: ModelSettings = field(default_factory=ModelSettings)
    backend: BackendSettings = field(default_factory=BackendSettings)
    reflector: ReflectorSettings = field(default_factory=ReflectorSettings)
    task: TaskSettings = field(default_factory=TaskSettings)
    data: DataSettings = field(default_factory=DataSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    pairs: PairSettings = field(default_factory=PairSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    dpo: DpoSettings = field(default_factory=DpoSettings)
    warmup: WarmupSettings = field(default_factory=WarmupSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    diagnose: DiagnoseSettings = field(default_factory=DiagnoseSettings)
    given: list[str] = field(default_factory=list)
    """The keys that the user named. Another run's settings replace defaults, but none of these."""

    @property
    def traits(self) -> Method:
        """The method's row. The properties below allow for the rest of the config."""
        return METHODS[self.method]

    @property
    def last_round(self) -> int:
        """Logged outputs alone make one round."""
        return self.rounds if self.model.name else 1

    @property
    def reflects(self) -> bool:
        return self.traits.reflects and self.remembers

    @property
    def remembers(self) -> bool:
        return self.traits.remembers and self.samples_in(self.rounds)

    @property
    def measures_memory(self) -> bool:
        return self.remembers and self.evaluation.with_memory

    @property
    def trains(self) -> bool:
        return self.traits.trains and self.model.name is not None

    def warms_up(self, round: int) -> bool:
        return round == 1 and (self.warmup.traces or self.warmup.file is not None)

    def is_supervised(self, round: int) -> bool:
        return self.traits.imitates or self.warms_up(round)

    def samples_in(self, round: int) -> bool:
        """A round that trains on the user's text alone needs no attempts."""
        return not self.is_supervised(round) or self.traits.imitates_successes or self.warmup.traces
