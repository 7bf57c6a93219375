"""The typed config. Every key and default is here, or in the data's and the task's own settings."""

from dataclasses import dataclass, field
from typing import Any

from rft.core.config.data import DataSettings
from rft.core.config.methods import METHODS, Method
from rft.core.config.task import TaskSettings
from rft.core.errors import InputError, nearest

CORRECTIONS = ("check_again", "own_hint", "true_hint", "lessons", "resample")
CONDITIONS = ("detect", "locate", *CORRECTIONS)


def _one_of(default: Any, *others: Any) -> Any:
    return field(default=default, metadata={"choices": (default, *others)})


def _number(default: float | None, **bounds: float) -> Any:
    """Bounds are `least`, `above` and `most`."""
    return field(default=default, metadata=bounds)


@dataclass
class ModelSettings:
    name: str | None = "HuggingFaceTB/SmolLM2-135M-Instruct"
    quantization: str | None = _one_of(None, "4bit")
    dtype: str = _one_of("auto", "float32", "bfloat16")
    device: str = _one_of("auto", "cuda", "mps", "cpu")
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    processor_kwargs: dict[str, Any] = field(default_factory=dict)
    max_images: int = _number(8, least=1)


@dataclass
class ServerSettings:
    """How to reach a server that the user runs or rents."""

    url: str | None = None
    api_key_env: str | None = None
    """The name of the environment variable that holds the key."""
    concurrency: int | None = _number(None, least=1)
    timeout: float = _number(600, above=0)
    retries: int = _number(6, least=0)


@dataclass
class BackendSettings(ServerSettings):
    name: str = _one_of("auto", "transformers", "vllm", "server")
    batch_size: int = _number(128, least=1)
    share_prefixes: bool = True
    cache: str | None = None
    command: str | None = None
    args: list[str] = field(default_factory=list)
    devices: list[int] = field(default_factory=list)
    data_parallel: int = _number(1, least=1)
    gpu_memory_utilization: float = _number(0.85, above=0, most=1)
    startup_timeout: float = _number(1800, above=0)


@dataclass
class ReflectorSettings(ServerSettings):
    kind: str = _one_of("self", "model", "server")
    name: str | None = None
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    temperature: float = _number(0.7, least=0, most=2)
    max_tokens: int | None = _number(None, least=1)
    max_prompt_tokens: int = _number(2048, least=256)
    max_calls: int | None = _number(2000, least=0)


@dataclass
class SamplingSettings:
    n: int = _number(4, least=1)
    retries: int | None = _number(None, least=1)
    max_tokens: int | None = _number(None, least=1)
    temperature: float = _number(0.8, least=0, most=2)
    top_p: float = _number(1.0, above=0, most=1)
    max_problems: int | None = _number(10_000, least=1)


@dataclass
class MemorySettings:
    k: int | None = _number(None, least=0)
    background: int | None = _number(None, least=0)
    form: str | None = _one_of(None, "turns", "notes")
    written: bool | None = None
    per_answer: int | None = _number(None, least=1)
    min_similarity: float = _number(0.2, least=-1, most=1)
    max_tokens: int | None = _number(None, least=1)
    solved_share: float = _number(0.25, least=0, most=1)
    bank: str | None = None
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    image_embedder: str = "facebook/dinov2-small"


@dataclass
class PairSettings:
    gold: Any = _one_of("auto", True, False)
    truncated: Any = _one_of("auto", True, False)
    per_problem: int = _number(1, least=1)
    replay: float = _number(1.0, least=0, most=1)
    prompt: str = _one_of("bare", "with_lessons")


@dataclass
class LoraSettings:
    enabled: bool = True
    rank: int = _number(16, least=1, most=512)
    alpha: int | None = _number(None, least=1)


@dataclass
class DpoSettings:
    beta: float = _number(0.1, above=0)
    sft_weight: float = _number(1.0, least=0)
    reference: str = _one_of("previous", "base")
    learning_rate: float | None = _number(None, above=0)
    later_rounds_factor: float = _number(0.5, above=0)
    epochs: float = _number(1.0, above=0)
    batch_size: int = _number(8, least=1)
    token_budget: int = _number(2048, least=1)
    max_length: int | None = _number(None, least=2)
    activation_checkpointing: bool | None = None
    pack: bool = True
    processes: int = _number(1, least=1)
    extra: dict[str, Any] = field(default_factory=dict)
    """Any other field of TRL's `DPOConfig`. Users write it directly, as `dpo.warmup_steps=5`."""


@dataclass
class WarmupSettings:
    """Supervised training, which takes the place of DPO in the first round."""

    traces: bool = False
    file: str | None = None
    learning_rate: float | None = _number(None, above=0)
    epochs: float = _number(1.0, above=0)


@dataclass
class EvaluationSettings:
    with_memory: bool = True
    pass_at: int | None = _number(None, least=1)
    sets: dict[str, str] = field(default_factory=dict)
    """Further held-out sets, by name."""


@dataclass
class DiagnoseSettings:
    run: str | None = None
    """A finished run, whose model, task, held-out problems and memory are diagnosed."""
    answers: str = _one_of("auto", "given", "own")
    """The answers in the data, or the model's own; `auto` takes the data's if it has any."""
    steps_key: str | None = None
    """The column that lists a given answer's steps."""
    mistake_key: str | None = None
    """The column with the position of a given answer's first wrong step, from 0; empty if none is wrong."""
    balanced: int | None = _number(None, least=2)
    """Examine a seeded subset of this size, half right and half wrong."""
    conditions: Any = "all"  # str | list[str], which OmegaConf cannot express
    """What to ask: `all`, one of `CONDITIONS`, or a list of them."""
    rounds: int = _number(3, least=1, most=100)
    """Rounds of revision, of which `check_again` is the first."""
    temperature: float = _number(0.0, least=0, most=2)
    """Of first answers and revisions. The control is sampled at `sampling.temperature`."""
    reply_tokens: int | None = _number(None, least=1)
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
    seed: int = _number(0, least=0)
    rounds: int = _number(2, least=1)
    method: str = _one_of(*METHODS)
    prompts: str | None = None
    tracker: str | None = _one_of(None, "tensorboard", "wandb")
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
    def does(self) -> Method:
        """The method's row. The properties below allow for the rest of the config."""
        return METHODS[self.method]

    @property
    def last_round(self) -> int:
        """Logged outputs alone make one round."""
        return self.rounds if self.model.name else 1

    @property
    def reflects(self) -> bool:
        return self.does.reflects and self.remembers

    @property
    def remembers(self) -> bool:
        return self.does.remembers and self.samples_in(self.rounds)

    @property
    def measures_memory(self) -> bool:
        return self.remembers and self.evaluation.with_memory

    @property
    def trains(self) -> bool:
        return self.does.trains and self.model.name is not None

    def warms_up(self, round: int) -> bool:
        return round == 1 and (self.warmup.traces or self.warmup.file is not None)

    def is_supervised(self, round: int) -> bool:
        return self.does.imitates_answers or self.warms_up(round)

    def samples_in(self, round: int) -> bool:
        """Of supervised rounds, only one that builds traces needs the policy's attempts."""
        return not self.is_supervised(round) or self.warmup.traces
