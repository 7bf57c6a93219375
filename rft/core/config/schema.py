"""The typed config. Every key and default is here, or in a module beside this one."""

from dataclasses import dataclass, field, replace
from typing import Any

from rft.core.config.data import DataSettings
from rft.core.config.fields import number, one_of
from rft.core.config.methods import METHODS, Method
from rft.core.config.model import BackendSettings, ModelSettings, ServerSettings
from rft.core.config.task import TaskSettings
from rft.core.config.training import DpoSettings, LoraSettings
from rft.core.errors import InputError, nearest

CORRECTIONS = ("check_again", "own_hint", "true_hint", "lessons", "feedback", "filtered", "resample")
WITH_THE_CHECK = ("feedback", "filtered")
CONDITIONS = ("detect", "locate", *CORRECTIONS)

_USUAL_ROUNDS, _USUAL_TEMPERATURE, _USUAL_CALLS = 2, 0.8, 2000


@dataclass
class ReflectorSettings(ServerSettings):
    kind: str = one_of("self", "model", "server", "batch")
    """Who reflects, written `reflector=KIND`: the policy, a local `model`, a `server`, or `batch` files."""
    name: str | None = None
    """That model's Hub id or folder, or its name on the server or in a batch."""
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    """For `reflector=model`: given to its chat template."""
    temperature: float = number(0.7, ge=0, le=2)
    """Of reflections and corrections."""
    max_tokens: int | None = number(None, ge=1)
    """Of one reply; by default 192, and 8,192 more for a thinking model or 16,384 for a remote one."""
    max_prompt_tokens: int = number(2048, ge=256)
    """Of one request for a reflection. Longer texts lose their middle."""
    max_calls: Any = "auto"  # int | str | None
    """Per round, practice included; null for no cap. `auto` is 2,000, but mostly 64 for the policy itself."""

    @property
    def is_remote(self) -> bool:
        """It runs elsewhere, so its tokenizer is not known, and what it is asked leaves the machine."""
        return self.kind in ("server", "batch")

    @property
    def answers_later(self) -> bool:
        """Each call stops the run, so calls must be few and large."""
        return self.kind == "batch"

    @property
    def most_calls(self) -> int | None:
        return _USUAL_CALLS if self.max_calls == "auto" else self.max_calls


@dataclass
class SamplingSettings:
    n: int = number(4, ge=1)
    """Samples per problem."""
    retries: int | None = number(None, ge=1)
    """Samples per retried problem; by default `sampling.n`, and twice that in waves."""
    waves: int | None = number(None, ge=0, le=99)
    """The most waves in a round; by default 8 with a checker alone. Setting it brings waves to any task."""
    shortcuts: bool = True
    """Whether failed responses are repaired, and cases reused: by `task=sql`, or by your own functions."""
    max_tokens: int | None = number(None, ge=1)
    """Of one response; by default from the data, 512 for reasoning, and 8,192 for a thinking model."""
    temperature: float | None = number(None, ge=0, le=2)
    """Of samples; by default 0.8, or 1.2 after a start from the answers."""
    top_p: float = number(1.0, gt=0, le=1)
    """Of samples. The model's own defaults are never used."""
    max_problems: int | None = number(10_000, ge=1)
    """Problems per round, each of which draws its own; null takes all."""
    constrain: Any = one_of("auto", True, False)
    """Hold decoding to the answers' form where there is one. `true` refuses a run that has none."""

    @property
    def plain_temperature(self) -> float:
        """For a model that has not been trained on the answers."""
        return _USUAL_TEMPERATURE if self.temperature is None else self.temperature


@dataclass
class MemorySettings:
    k: int | None = number(None, ge=0)
    """Cases picked for each problem; by default 4, or 3 in waves. 0 shows none."""
    background: int | None = number(None, ge=0)
    """Further cases, the same for every problem; by default none."""
    form: str | None = one_of(None, "turns", "notes")
    """Cases as earlier `turns` of the chat (the default), or as `notes` before the question."""
    written: bool | None = None
    """Whether a case comes with its written lesson; by default not."""
    per_answer: int | None = number(None, ge=1)
    """How many of the picked cases may have the same answer; by default any number."""
    min_similarity: float = number(0.2, ge=-1, le=1)
    """Less similar lessons are not picked."""
    max_tokens: int | None = number(None, ge=1)
    """For all lessons in one prompt; by default 1,536, or half the context if that is less."""
    solved_share: float = number(0.25, ge=0, le=1)
    """The share of solved problems that is retried, to see whether lessons harm."""
    bank: str | None = None
    """A bank of lessons, or another run, to start from."""
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model. It runs on the CPU."""
    image_embedder: str = "facebook/dinov2-small"
    """An image encoder, loaded only for problems with images."""


@dataclass
class PracticeSettings:
    count: int = number(320, ge=0, le=100_000)
    """The most made-up problems in a round, and in the start from the answers; 0 turns practice off."""


@dataclass
class PairSettings:
    gold: Any = one_of("auto", True, False)
    """Use the data's answer where none was found. `auto`: not for thinking, or reasoning with no solution."""
    truncated: Any = one_of("auto", True, False)
    """Let a cut-off response be the rejected one. `auto`: only for short answers under rft's own limit."""
    per_problem: int = number(1, ge=1)
    """The most pairs from one problem in a round."""
    replay: float = number(1.0, ge=0, le=1)
    """The share of earlier rounds' problems that is trained on again."""
    correction_repeats: int = number(6, ge=1, le=100)
    """How often the pair of a user's feedback is in an epoch."""
    prompt: str = one_of("bare", "with_lessons")
    """`with_lessons` keeps the cases in a pair's prompt, and so trains the model to use its memory."""


@dataclass
class WarmupSettings:
    """Supervised training: on the data's answers before the first round, or on other rows in its place."""

    answers: Any = one_of("auto", True, False)
    """Train on the data's answers before the first round. `auto`: where they are short responses."""
    traces: Any = one_of(False, True, "tags")
    """Reflection tuning: make the first round supervised, on own mistakes. `tags`: without feedback."""
    file: str | None = None
    """Make the first round supervised, on this file's `instruction` and `response` columns."""
    learning_rate: float | None = number(None, gt=0)
    """Of the warm-up, and of `method=sft_gold`; by default DPO's."""
    epochs: float | None = number(None, gt=0)
    """By default 1; on the answers up to 6, until 2,400 rows are seen (half for a start with labels)."""


@dataclass
class EvaluationSettings:
    with_memory: bool = True
    """`false` leaves out the arms with the memory, which cost most, and delivers the weights alone."""
    temperature: float | None = number(None, ge=0, le=2)
    """Of measured and served answers; by default 0, or 0.6 for a thinking model."""
    pass_at: int | None = number(None, ge=1)
    """Also sample each held-out problem this many times in each arm, for pass@k."""
    sets: dict[str, str] = field(default_factory=dict)
    """Further held-out sets, written `evaluation.sets.NAME=FILE`."""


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
    """What to ask: `all`, one condition, or a list such as `[detect,locate]`."""
    rounds: int = number(3, ge=1, le=100)
    """Rounds of revision, of which `check_again` is the first."""
    temperature: float = number(0.0, ge=0, le=2)
    """Of first answers and revisions. The control is sampled at `sampling.temperature`."""
    reply_tokens: int | None = number(None, ge=1)
    """The limit for a verdict or a step's number; by default 16, and more for a model that may think."""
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
        needed = {*needed, *WITH_THE_CHECK} if "feedback" in names else needed
        return tuple(name for name in CONDITIONS if name in needed)


@dataclass
class Config:
    run_dir: str | None = None
    """The run folder; by default a new one under `outputs/`. A used one is resumed."""
    from_run: str | None = None
    """A finished run to build on."""
    seed: int = number(0, ge=0)
    """Decides sampling and training. The split has its own, `data.seed`."""
    rounds: int | None = number(None, ge=1)
    """By default 2, but a run that started from the answers stops after a round that gains nothing."""
    method: str = one_of(*METHODS)
    """The method, or one of its controls."""
    prompts: str | None = None
    """A folder whose `.jinja` files replace rft's templates of the same name."""
    tracker: str | None = one_of(None, "tensorboard", "wandb")
    """Where curves are logged. Each needs the extra of its name."""
    model: ModelSettings = field(default_factory=ModelSettings)
    backend: BackendSettings = field(default_factory=BackendSettings)
    reflector: ReflectorSettings = field(default_factory=ReflectorSettings)
    task: TaskSettings = field(default_factory=TaskSettings)
    data: DataSettings = field(default_factory=DataSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    memory: MemorySettings = field(default_factory=MemorySettings)
    practice: PracticeSettings = field(default_factory=PracticeSettings)
    pairs: PairSettings = field(default_factory=PairSettings)
    lora: LoraSettings = field(default_factory=LoraSettings)
    dpo: DpoSettings = field(default_factory=DpoSettings)
    warmup: WarmupSettings = field(default_factory=WarmupSettings)
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    diagnose: DiagnoseSettings = field(default_factory=DiagnoseSettings)
    given: list[str] = field(default_factory=list)
    """The keys that the user named. Another run's settings replace defaults, but none of these."""
    preset: list[str] = field(default_factory=list)
    """Likewise, those that the experiment sets."""

    @property
    def traits(self) -> Method:
        """The method's row. The properties below allow for the rest of the config."""
        return METHODS[self.method]

    @property
    def most_rounds(self) -> int:
        return self.rounds or _USUAL_ROUNDS

    @property
    def last_round(self) -> int:
        """Logged outputs alone make one round."""
        return self.most_rounds if self.model.name else 1

    @property
    def reflects(self) -> bool:
        return self.traits.reflects and self.remembers

    @property
    def writes_practice(self) -> bool:
        """What a model writes for itself it cannot check. As a control, it may try."""
        has_writer = self.reflects and self.reflector.kind != "self"
        return self.practice.count > 0 and (has_writer or self.traits.practises_blind)

    @property
    def has_reflector(self) -> bool:
        return self.reflects or self.writes_practice

    @property
    def remembers(self) -> bool:
        return self.traits.remembers and self.samples_in(self.most_rounds)

    @property
    def measures_memory(self) -> bool:
        return self.remembers and self.evaluation.with_memory

    @property
    def trains(self) -> bool:
        return self.traits.trains and self.model.name is not None

    @property
    def reflector_model(self) -> ModelSettings:
        """Of `reflector=model`, which loads as the policy does."""
        name, kwargs = self.reflector.name, self.reflector.chat_template_kwargs
        return replace(self.model, name=name, chat_template_kwargs=kwargs, processor_kwargs={}, thinks=None)

    def warms_up(self, round: int) -> bool:
        return round == 1 and bool(self.warmup.traces or self.warmup.file is not None)

    def is_supervised(self, round: int) -> bool:
        return self.traits.imitates or self.warms_up(round)

    def samples_in(self, round: int) -> bool:
        """A round that trains on the user's text alone needs no attempts."""
        return not self.is_supervised(round) or self.traits.imitates_successes or bool(self.warmup.traces)
