"""A wrong response, or one that may be right by luck, as the task mends it."""

from functools import partial

from rft.loop.proposers.shortcut import Candidate, Shortcut
from rft.method.sampling import failures
from rft.tasks.suspicion import Suspicious


class Repair(Shortcut):
    name, aid = "repair", "mend"

    def is_due(self) -> bool:
        return self.round.plan.repairs and super().is_due()

    def candidates(self) -> list[Candidate]:
        """The shortest first, which has the least in it that happens not to matter here."""
        shortcuts, found = self.context.problems.shortcuts, []
        for id, problem in self.round.unsolved.open.items():
            failed = [one for one in failures(problem.record) if one.grade.verdict != "truncated"]
            doubted = [one for one in self.round.checked[id] if one.grade.doubt]
            if self.config.task.repair or not isinstance(self.round.task, Suspicious):
                # Mends may be mended without end, unless the task weighs them against each other.
                doubted = [one for one in doubted if one.aid != self.aid]
            for one in (*failed, *doubted):
                mends = self.once(
                    (id, one.response), partial(shortcuts.repair, problem.example, one.response)
                )
                found += [Candidate(problem.example, mend, one.lesson_ids) for mend in mends]
        return sorted(found, key=lambda one: len(one.response))
