"""How much a question is like those in the memory, and stand-ins for questions that are not."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from rft.core.meanings import stems
from rft.core.types import Example
from rft.memory.index import CALLER
from rft.memory.memory import Memory
from rft.memory.records import Query
from rft.runs.store.evidence import Familiarity
from rft.tasks.presentation import in_full
from rft.tasks.protocol import Task

# The search ranks by a lesson's record too, so the nearest need not come first.
_SHORTLIST = 16
_OFF_TOPIC = (
    "Will it rain tomorrow?",
    "Tell me a joke.",
    "Who won the match last night?",
    "How do I bake bread?",
    "Hello, how are you?",
    "Write a poem about autumn.",
    "What is the meaning of life?",
    "My knee hurts when I run.",
    "Translate this into French.",
    "Which film should I watch?",
    "Why is the sky blue?",
    "Thanks, that is all for today.",
)


@dataclass
class Neighbourhood:
    memory: Memory
    task: Task
    _words: set[str] = field(default_factory=set)
    _lessons_read: int = 0

    def familiarity(self, examples: Sequence[Example]) -> list[Familiarity | None]:
        """None where the memory has nothing to compare with."""
        queries = [Query(in_full(self.task, one), one.source_keys, one.images) for one in examples]
        known = self._known_words()
        return [
            None
            if near is None
            else Familiarity(near, frozenset(filter(str.isalpha, stems(one.text))) - known)
            for one, near in zip(queries, self._nearness(queries), strict=True)
        ]

    def off_topic(self) -> list[float]:
        return [one for one in self._nearness(list(map(Query, _OFF_TOPIC))) if one is not None]

    def without_own_answer(self, examples: Sequence[Example], taught: Sequence[Example]) -> list[float]:
        """How near each would be had its label never been taught."""
        sources: defaultdict[str, list[str]] = defaultdict(list)
        for one in taught:
            sources[one.answer] += one.source_keys
        queries = [
            Query(in_full(self.task, one), (*one.source_keys, *sources[one.answer]), one.images)
            for one in examples
        ]
        return [one for one in self._nearness(queries) if one is not None]

    def _nearness(self, queries: Sequence[Query]) -> list[float | None]:
        with self.memory.indexed() as index:
            pinned = len(index.pinned)
        found = self.memory.retrieve(queries, k=_SHORTLIST + pinned, min_similarity=-1)
        return [round(max(hit.similarity for hit in hits), 4) if hits else None for hits in found]

    def _known_words(self) -> set[str]:
        with self.memory.indexed() as index:
            if not self._lessons_read:
                self._words.update(stems(self.task.instruction))
            for lesson in index.lessons[self._lessons_read :]:
                if not any(source.startswith(CALLER) for source in lesson.sources):
                    self._words.update(stems(lesson.question))
            self._lessons_read = len(index.lessons)
        return self._words
