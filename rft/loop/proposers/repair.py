"""A wrong response, as the task mends it."""

from rft.loop.proposers.shortcut import Candidate, Shortcut
from rft.method.sampling import failures
from rft.tasks.protocol import Repairable


class Repair(Shortcut):
    name, aid = "repair", "mend"

    def is_due(self) -> bool:
        return self.config.traits.repairs and super().is_due()

    def candidates(self) -> list[Candidate]:
        """The shortest first, which has the least in it that happens not to matter here."""
        task, repairs, found = self.round.task, self.round.repairs, []
        if not isinstance(task, Repairable):
            return []
        for id, problem in self.round.unsolved.open.items():
            for failed in failures(problem.record):
                if failed.grade.verdict != "wrong":
                    continue
                if (key := (id, failed.response)) not in repairs:
                    repairs[key] = task.mends(problem.example, failed.response)
                found += [Candidate(problem.example, mend, failed.lesson_ids) for mend in repairs[key]]
        return sorted(found, key=lambda one: len(one.response))
