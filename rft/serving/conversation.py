"""The chat in a terminal or a pipe. Only answers go to stdout."""

import contextlib
import io
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from rft.core.disk.images import image_id
from rft.core.errors import InputError, ServerError, nearest
from rft.core.terminal import counted, printable, remark
from rft.core.types import Message, Tool
from rft.serving.model import MEMORY_CHANGED, Answer, Model
from rft.serving.sections import Sections

_HELP = """\
/image FILE     add an image to the next message
/send           send the images without any text
/result TEXT    give the model what its call returned; once for each call
/fix ANSWER     save the right answer to your last message in the memory
/lesson ADVICE  save advice for messages like your last one
/reflection     show or hide the thinking and the reflection
/lessons        show or hide the lessons retrieved
/new            start a new conversation
/quit           or Ctrl-D
End a line with \\ to go on in the next. Begin with // for a message that begins with /."""
_COMMANDS = ["/help", *(line.split()[0] for line in _HELP.splitlines() if line.startswith("/"))]
_SHOWN_CHARACTERS = 100
_SHOWN_ROWS, _WIDEST_CELL = 20, 40


class _Writer:
    """Prints one response as it comes, without blank space at either end."""

    def __init__(self, whole: bool) -> None:
        self._sections = None if whole else Sections()
        self._space = ""
        self.begun = False

    def write(self, piece: str, last: bool = False) -> None:
        if self._sections:
            piece = "".join(text for name, text in self._sections.feed(piece, last) if name == "output")
        text = self._space + piece if self.begun else piece.lstrip()
        body = text.rstrip()
        self._space = text[len(body) :]
        self.begun = self.begun or bool(body)
        # Each control character is spelled out by itself, so an escape is harmless however it is cut up.
        print(printable(body), end="\n" if last else "", flush=True)


@dataclass
class Conversation:
    model: Model
    show_reflection: bool = False
    show_lessons: bool = True
    keep_history: bool = True
    tools: list[Tool] = field(default_factory=list)
    _open_calls: int = 0
    _history: tuple[Message, ...] = ()
    _images: list[str] = field(default_factory=list)
    _last: tuple[str, list[str], tuple[Message, ...]] | None = None
    _begun: str = ""

    def at_terminal(self) -> int:
        """A mistake or Ctrl-C costs one message, not the conversation."""
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (gives `input` line editing)
        remark(f"Talking to the arm {self.model.arm}. /help lists the commands.")
        while True:
            try:
                if not self._take(_typed(". " if self._begun else "> ")):
                    return 0
            except EOFError:
                remark("")
                return 0
            except KeyboardInterrupt:
                self._begun = ""
                remark("\nStopped. Ctrl-D leaves.")
            except (InputError, ServerError, UnicodeDecodeError) as error:
                remark(str(error))

    def from_pipe(self) -> int:
        """Stops at the first mistake, since later answers would no longer line up with their questions."""
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")
        for number, line in enumerate(sys.stdin, 1):
            try:
                if not self._take(line.rstrip("\r\n")):
                    return 0
            except InputError as error:
                raise InputError(f"Line {number}: {error}") from None
        self._take("")
        return 0

    def attach(self, typed: str) -> None:
        # A file that is dragged into a terminal arrives in quotes.
        path = str(Path(typed.strip("'\"")).expanduser())
        image_id(path)
        self._images.append(path)

    def _take(self, line: str) -> bool:
        """False once the user has had enough."""
        if line.endswith("\\"):
            self._begun += f"{line[:-1]}\n"
            return True
        text, self._begun = (self._begun + line).strip(), ""
        if text.startswith("/") and not text.startswith("//"):
            command, *rest = text.split(maxsplit=1)
            return self._obey(command, "".join(rest))
        if text:
            self._ask(text.removeprefix("/"))
        return True

    def _obey(self, command: str, argument: str) -> bool:
        match command:
            case "/quit" | "/exit":
                return False
            case "/help":
                remark(_HELP)
            case "/new":
                self._history, self._images, self._open_calls = (), [], 0
            case "/image":
                self.attach(argument)
            case "/send":
                self._ask("")
            case "/result":
                self._give_result(argument)
            case "/reflection":
                self.show_reflection = not self.show_reflection
                remark(f"The reflection is {'shown' if self.show_reflection else 'hidden'}.")
            case "/lessons":
                self.show_lessons = not self.show_lessons
                remark(f"The lessons are {'shown' if self.show_lessons else 'hidden'}.")
            case "/fix":
                self._remember(answer=argument)
            case "/lesson":
                self._remember(lesson=argument)
            case _:
                raise InputError(
                    f"There is no command {command}. Did you mean {nearest(command, _COMMANDS)}? "
                    "To send it as a message, begin with //."
                )
        return True

    def _ask(self, question: str) -> None:
        images, self._images, writer = self._images, [], _Writer(self.show_reflection)
        # The results of calls belong to the message that led to them, even where messages stand alone.
        if (question or images) and not self.keep_history:
            self._history = ()
        answer = self.model.answer(
            question, images=images, history=self._history, tools=self.tools, stream=writer.write
        )
        writer.write("", last=True)
        self._last = (question, images, self._history) if question or images else None
        self._open_calls = len(answer.tool_calls)
        if answer.finish == "overflow":
            remark("That message is too long for the model, and has no answer. Shorten it, or try /new.")
            return
        self._history = answer.history
        if answer.dropped_turns:
            remark(f"The conversation outgrew the model: its oldest {answer.dropped_turns} turns are gone.")
        if answer.finish == "length":
            remark(f"The answer was cut off at the run's limit of {self.model.max_tokens} tokens.")
        if answer.declined:
            remark(f"Declined. {answer.feedback or 'The model is not sure enough of its answer.'}")
        elif answer.text.strip() and not writer.begun:
            remark("The response is all thinking. /reflection shows it from now on.")
        _show_assessment(answer)
        if self.show_lessons:
            _list_lessons(answer)

    def _give_result(self, text: str) -> None:
        if not self._open_calls:
            raise InputError("No call is waiting for its result.")
        self._history = (*self._history, Message(role="tool", content=text))
        self._open_calls -= 1
        if not self._open_calls:
            self._ask("")

    def _remember(self, answer: str = "", lesson: str = "") -> None:
        if self._last is None:
            raise InputError("There is no message to correct yet. Ask something first.")
        question, images, history = self._last
        saved = self.model.remember(
            question, answer=answer, lesson=lesson, images=images, history=history, tools=self.tools
        )
        if answer and self._history:
            # Or the model would go on from its own wrong answer, which is nearer than any lesson.
            self._history = (*self._history[:-1], Message(role="assistant", content=saved.response))
        remark(f"Saved lesson {saved.id}. {MEMORY_CHANGED}")


def _show_assessment(answer: Answer) -> None:
    if answer.rows is not None:
        shown = [answer.columns, *answer.rows[:_SHOWN_ROWS]]
        cells = [[_cell(value) for value in row] for row in shown]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        for row in cells:
            remark(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip())
        cut = f", of which {_SHOWN_ROWS} are shown" * (len(answer.rows) > _SHOWN_ROWS)
        remark(f"  ({counted(len(answer.rows), 'row')}{cut})")
    if answer.confidence is not None:
        remark(f"  confidence {answer.confidence:.2f}")
    if answer.check in ("empty", "doubtful") and answer.finish == "stop" and not answer.declined:
        remark(f"  {answer.feedback}")


def _cell(value: object) -> str:
    text = "NULL" if value is None else printable(" ".join(str(value).split()))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 1]}…"


def _list_lessons(answer: Answer) -> None:
    def short(text: str) -> str:
        return textwrap.shorten(text, _SHOWN_CHARACTERS) if " " in text else text[:_SHOWN_CHARACTERS]

    picked = [case for case in answer.lessons if case.similarity is not None]
    for case in picked:
        taught = " | ".join(short(text) for text in (case.answer, case.lesson) if text)
        remark(f"  lesson {case.lesson_id[:8]} ({case.similarity:.2f}): {short(case.question)} -> {taught}")
    if others := len(answer.lessons) - len(picked):
        remark(f"  {others} lessons as background")


def _typed(prompt: str) -> str:
    if sys.stdout.isatty():
        return input(prompt)
    print(prompt, end="", file=sys.stderr, flush=True)
    return input()
