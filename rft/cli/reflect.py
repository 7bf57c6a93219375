"""`rft reflect`: the Reflection Agent on one case or a file of them. Reflections go to stdout."""

import argparse
import os
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rft.cli.parser import Parser
from rft.core.config.checking import checked
from rft.core.errors import InputError
from rft.core.progress import noise_to
from rft.core.terminal import remark, show
from rft.method.agent.batch import finish_replies, lesson_question, to_lesson
from rft.method.agent.cases import KEYS, read_case, read_cases, write_results
from rft.method.agent.critic import BACKENDS, AgentSettings, Critic
from rft.method.mistakes import Mistake
from rft.method.reflection import read_paragraph

if TYPE_CHECKING:
    from rft.memory.memory import Memory


def main(argv: Sequence[str]) -> None:
    arguments = _parser().parse_args(argv)
    settings = checked(AgentSettings, vars(arguments))
    rows, mistakes = _cases(arguments)
    output = _writable(arguments)
    if arguments.memory:
        for mistake in mistakes:
            lesson_question(mistake)
    partial = output.with_name(f"{output.name}.partial")
    # Silencing the libraries imports them, which a server alone does not need.
    quiet = noise_to(None) if arguments.memory or not settings.url else nullcontext()
    with quiet, closing((critic := Critic(settings)).model):
        prompts = list(map(critic.prompt, mistakes))
        memory = _memory(arguments.memory, mistakes) if arguments.memory else None
        try:
            replies = finish_replies(critic, mistakes, prompts, partial)
        except BaseException:
            if partial.exists():
                remark(f"Finished reflections are kept in {partial}. Run the same command again to go on.")
            raise
        texts = list(map(read_paragraph, replies))
        write_results([row | {"reflection": text} for row, text in zip(rows, texts, strict=True)], output)
        remark(f"Saved to {output}.")
        if memory is not None:
            lessons = list(map(to_lesson, mistakes, prompts, replies))
            memory.add(lessons)
            written = sum(bool(lesson.lesson) for lesson in lessons)
            remark(f"Cases put into {memory.path}: {len(lessons)}, of which {written} with a written lesson.")
    partial.unlink(missing_ok=True)
    show(*texts)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="rft reflect",
        description="Write one paragraph on the errors that some wrong answers share, what is wrong in their "
        "reasoning, and the lessons for avoiding them.",
    )
    add = parser.add_argument_group("one case").add_argument
    add("--image_path", nargs="+", action="extend", metavar="FILE", help="leave it out for text alone")
    add("--correct_answer", metavar="TEXT")
    add(
        "--negative_samples",
        nargs="+",
        action="extend",
        metavar="TEXT",
        help="the wrong answers; give one that starts with a dash as --negative_samples=-x",
    )
    add("--task_context", metavar="TEXT", help="the kind of task")
    add("--question", metavar="TEXT")
    add = parser.add_argument_group("many cases").add_argument
    add(
        "--input_file", metavar="FILE", help="JSON, JSON Lines, CSV, Excel or Parquet, with the columns above"
    )
    add = parser.add_argument_group("results").add_argument
    add("--output_file", default="reflection_output.json", metavar="FILE", help="default: %(default)s")
    add("--memory", metavar="STORE", help="also put the lessons into this bank, run or new folder")
    add = parser.add_argument_group("the model").add_argument
    add(
        "--model_name_or_path",
        required=True,
        metavar="MODEL",
        help="a folder, a Hub id, or its name at --url",
    )
    for name in ("temperature", "max_tokens", "max_image_num", "gpu_memory_utilization"):
        default = getattr(AgentSettings, name)
        add(f"--{name}", type=type(default), default=default, metavar="N", help="default: %(default)s")
    add("--backend", choices=BACKENDS, default="auto", help="auto is vLLM where it and a GPU are there")
    add("--url", help="an OpenAI-compatible server to ask; its key is read from RFT_API_KEY")
    add("--trust_remote_code", action="store_true", help="allow the model's own code to run")
    add("--prompt", type=Path, metavar="FILE", help="a Jinja template of your own")
    add("--worked", type=Path, metavar="FILE", help="your own worked reflections, shown as earlier turns")
    add("--seed", type=int, help="for repeatable samples")
    return parser


def _cases(arguments: argparse.Namespace) -> tuple[list[dict[str, Any]], list[Mistake]]:
    row = {key: getattr(arguments, key) for key in KEYS}
    if arguments.input_file:
        if given := [key for key, value in row.items() if value is not None]:
            raise InputError(f"With --input_file, {given[0]} is a column of the file. Drop --{given[0]}.")
        return read_cases(arguments.input_file)
    if row["correct_answer"] is None or row["negative_samples"] is None:
        raise InputError(
            "Give --correct_answer and --negative_samples, or a file of cases with --input_file."
        )
    if len(row["image_path"] or ()) == 1:
        (row["image_path"],) = row["image_path"]
    if row["question"] is None:
        del row["question"]
    return [row], [read_case(row, "The case")]


def _writable(arguments: argparse.Namespace) -> Path:
    path = Path(arguments.output_file).expanduser()
    folder = next(parent for parent in (*path.absolute().parents, Path()) if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (path.exists() and not path.is_file()):
        raise InputError(f"--output_file {path} cannot be written. Name a file in a folder that can.")
    if arguments.input_file and path.resolve() == Path(arguments.input_file).expanduser().resolve():
        raise InputError(f"--output_file {path} would replace the cases. Name another file.")
    return path


def _memory(store: str, mistakes: Sequence[Mistake]) -> "Memory":
    """Opened, with its embedders tried, before any reflection is paid for."""
    from rft.core.config.schema import MemorySettings
    from rft.memory.banks import locate
    from rft.memory.embedders.text import make_embedder
    from rft.memory.embedders.vectors import try_embedder
    from rft.memory.memory import Memory
    from rft.memory.store import find_store

    path = locate(store)
    embedder = Memory.open(path).embedder if find_store(path) else make_embedder(MemorySettings())
    try_embedder(embedder, (one.example.images for one in mistakes))
    return Memory.open(path, create=True, embedder=embedder)
