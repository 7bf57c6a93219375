"""A wrong response, or one that may be right by luck, as the task mends it."""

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
            wrong = [one for one in failures(problem.record) if one.grade.verdict == "wrong"]
            doubted = [one for one in self.round.checked[id] if one.grade.doubt]
            for attempt in (*wrong, *doubted):
                if (key := (id, attempt.response)) not in repairs:
                    repairs[key] = task.mends(problem.example, attempt.response)
                found += [Candidate(problem.example, mend, attempt.lesson_ids) for mend in repairs[key]]
        return sorted(found, key=lambda one: len(one.response))
