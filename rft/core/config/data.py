"""The `data.*` config keys."""

from dataclasses import dataclass, fields
from typing import Any

from rft.core.config.fields import number, one_of
from rft.core.errors import InputError


@dataclass
class DataSettings:
    """Where the problems come from, which columns hold what, and how many to use."""

    train: str | None = None
    """A file, a `datasets` folder, a Hub data set or `builtin:NAME`; `:NAME` picks a sheet or split."""
    validation: str | None = None
    """What choices are made on; by default about 15% of `train`."""
    eval: str | None = None
    """What is measured once, at the end; by default about 20% of `train`."""
    worked: str | None = None
    """Rows of `question` and `response`: a few examples to start from, or corrections."""
    feedback: str | None = None
    """With `from_run`: an export, or another run, whose users' corrections are trained on too."""
    hub_config: str | None = None
    """The configuration of a Hub data set that has several, such as `main`."""
    encoding: str | None = None
    """Of the text files, such as `cp1251`; by default UTF-8, UTF-16, UTF-32 or Windows-1252."""
    difficulty: int = number(1, ge=1, le=4)
    """Of `builtin:scenes`, from 1 to 4."""
    question_key: Any = None  # str | list[str] | None, which OmegaConf cannot express
    """The question's column; several, as `Body+Question` or a list; or a template, `{Body} {Question}`."""
    image_key: str | None = None
    """The images' column, or columns as `before+after`; `none` to take none."""
    image_root: str | None = None
    """The folder that the images' paths start from; by default the data file's."""
    eval_image_root: str | None = None
    """The same for `eval`, if its images lie elsewhere."""
    answer_key: str | None = None
    """The correct answer's column."""
    answer_form: str | None = one_of(
        None, "as_written", "letter", "text", "from_0", "from_1", "decimal_comma"
    )
    """How to read answers that could be read in two ways."""
    system_key: str | None = None
    """The column with each row's own system turn; `none` to take none."""
    history_key: str | None = None
    """The column with the turns before the question; `none` to take none."""
    solution_key: str | None = None
    """The column with a written reference solution; `none` to take none."""
    options_key: str | None = None
    """The column that lists the options, or one column each, as `A+B+C+D`; `none` to take none."""
    aliases_key: str | None = None
    """The column that lists other answers that count as correct; `none` to take none."""
    group_key: str | None = None
    """The column whose equal values keep rows on one side of the split, and their lessons apart.

    By default rows that share an image or a passage belong together; `none` parts them.
    """
    attempts_key: str | None = None
    """The column, or columns as `a+b`, with outputs that are already logged."""
    train_limit: int | None = number(None, ge=1)
    """Train on a seeded subset of this size."""
    validation_limit: int | None = number(None, ge=1)
    """Validate on a seeded subset of this size; by default at most 500, fewer with a `train_limit`."""
    eval_limit: int | None = number(None, ge=1)
    """Evaluate on a seeded subset of this size."""
    seed: int = 0
    """Decides the split and the subsets. It is apart from the run's seed, so that runs stay comparable."""

    def check(self) -> None:
        """Raise InputError for a value that no data could make right."""
        for name, value in vars(self).items():
            if isinstance(value, str) and not value.strip():
                raise InputError(f"data.{name} is empty. Give a value, or null for the default.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"data.encoding={self.encoding} is unknown. Give one such as cp1251.") from None
        names = self.question_key if isinstance(self.question_key, list) else [self.question_key]
        if self.question_key is not None and not (names and all(isinstance(n, str | int) for n in names)):
            raise InputError(
                f"data.question_key is {self.question_key!r}. Give a column, several as Body+Question, "
                "or a template in two pairs of quotes: \"data.question_key='{Body} {Question}'\"."
            )


COLUMN_KEYS = tuple(
    f"data.{one.name}"
    for one in fields(DataSettings)
    if one.name.endswith("_key") and one.name != "attempts_key"
)
