"""The `task` section of the config."""

import re
from dataclasses import dataclass

from rft.core.config.fields import number
from rft.core.errors import InputError

_OPTION = r"(?!\w*(?:password|secret|key=))[a-z_]+=[^\s&@]*"
_POSTGRES_URL = re.compile(rf"postgres(ql)?://([^\s:@/?]+@)?[^\s@/?]*(/[^\s@?]*)?(\?{_OPTION}(&{_OPTION})*)?")


def is_server(database: str) -> bool:
    """Or else a file. The config is stored, so a password gets no further, even into the message."""
    if _POSTGRES_URL.fullmatch(database):
        return True
    if "://" in database or "password=" in database.lower():
        raise InputError(
            "The database must be a file or a folder, or look like postgresql://user@host:5432/name, "
            "with no password. Put that in PGPASSWORD or ~/.pgpass."
        )
    return False


@dataclass
class CommonKeys:
    name: str = "auto"
    """How problems are asked and graded; written `task=NAME`. Only the built-in data can do with `auto`."""
    instruction: str | None = None
    """Text in place of the task's own wording; tables and labels still follow. Empty: no system turn."""
    instruction_file: str | None = None
    """A file whose text is used instead of the task's own instruction."""
    notes: str | None = None
    """A page of your own definitions, as text or Markdown. Each becomes a lesson."""
    reasoning: bool | None = None
    """Whether responses work their way to the answer; by default only for math."""
    repair: str | None = None
    """`FILE.py:function` of `(question, response)`: gives responses to check in place of a failed one."""
    reuse: str | None = None
    """`FILE.py:function` of `(question, case)`: gives a solved case's response, fitted to the question."""
    edited: bool = False
    """On resuming: go on although the grader's files have changed."""
    timeout: float = number(5.0, gt=0, le=86_400)
    """Seconds to grade one response. Code or an endless query is then wrong, and anything else unknown."""
    memory_mb: int = number(2048, ge=16)
    """For sql, python and custom: the memory that grading one response may take."""
    workers: int | None = number(None, ge=1, le=256)
    """For sql, python and custom: how many responses are graded at once; by default one a core, up to 8."""


@dataclass
class JsonKeys:
    schema: str | None = None
    """For json: a JSON Schema file that every response must satisfy."""


@dataclass
class SqlKeys:
    database: str | None = None
    """For sql: a PostgreSQL URL, or an SQLite, DuckDB, CSV or Parquet file or folder."""
    ordered: bool = False
    """For sql: whether the order of rows counts even where no reference query has ORDER BY."""
    duplicates: bool = False
    """For sql: whether it counts how often a row is repeated."""
    extra_columns: bool = False
    """For sql: whether columns beyond the expected ones are allowed."""


@dataclass
class CustomKeys:
    function: str | None = None
    """For custom and tools: the grader, as `file.py:name` or `package.module:name`."""
    threshold: float = 1.0
    """For custom and tools: the lowest score that counts as correct."""


@dataclass
class ToolsKeys(CustomKeys):
    tools: str | None = None
    """For tools: a JSON file that lists them, for rows that have none of their own."""


@dataclass
class JudgeKeys:
    rubric: str | None = None
    """For judge: what a right response is, as text or in a .txt or .md file."""
    verdicts: str | None = None
    """For judge: your own rows of question, response and verdict. To train, the judge must agree."""


@dataclass
class TaskSettings(JudgeKeys, ToolsKeys, SqlKeys, JsonKeys, CommonKeys):
    """How to ask and how to grade. A task's row in `rft.tasks.kinds` names the keys that are its own."""
