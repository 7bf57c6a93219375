"""Practice that the reflector writes. It is kept only if a second answer, given without the first, agrees."""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from rft.core.generation import Completion
from rft.core.meanings import Glossary, meaning_of, stems
from rft.core.shape import same_shape
from rft.core.tools.calls import tools_of
from rft.core.types import Message, user_turn
from rft.method.mistakes import fitted, shorten
from rft.method.practice.aiming import Target
from rft.method.practice.evidence import Evidence, Solved
from rft.method.practice.vetting import Draft
from rft.method.reflection import Reflector, after_thinking
from rft.tasks.protocol import setting_of

PROBLEMS_PER_CALL = 8
_WITH_LESSON, _NEAREST, _SHOWN, _OTHER_LESSONS = 4, 2, 9, 6
_MOST_PEERS, _NOTES_SHOWN = 1000, 8
_HEADING = re.compile(r"^[ \t*#>\d.)-]{0,12}(question|answer|response)[ *]*(\d*)[ *]*:[ *]*", re.I | re.M)
_FENCED = re.compile(r"```\w*\s*(.*?)\s*```", re.S)


@dataclass(frozen=True, kw_only=True)
class Writer:
    reflector: Reflector
    evidence: Evidence
    glossary: Glossary
    notes: Sequence[str] = ()
    """The user's definitions that are in words."""
    needs_answers: bool
    """Whether a problem needs something for the grader beside its response, such as tests."""
    ask: Callable[[list[list[Message]]], list[Completion]]
    seed: int

    def drafts(self, targets: Sequence[Target]) -> Iterator[Draft]:
        prompts = [self._request(one, random.Random(self.seed + at)) for at, one in enumerate(targets)]
        for target, reply in zip(targets, self.ask(prompts), strict=True):
            for one in _problems(reply)[:PROBLEMS_PER_CALL]:
                answer = one.get("answer", "") if self.needs_answers else ""
                if stems(one["question"]) and one.get("response") and bool(answer) == self.needs_answers:
                    yield Draft(one["question"], one["response"], (target.problem.example,), answer)

    def confirmed(self, drafts: Sequence[Draft]) -> list[Draft]:
        """In mixed company, so that one problem gives no hint of the next one's answer."""
        rng, groups = random.Random(self.seed), list[list[Draft]]()
        for draft in sorted(rng.sample(drafts, len(drafts)), key=lambda one: str(one.example.context)):
            is_room = groups and len(groups[-1]) < PROBLEMS_PER_CALL
            if not is_room or groups[-1][0].example.context != draft.example.context:
                groups.append([])
            groups[-1].append(draft)
        agreed = set()
        for group, reply in zip(groups, self.ask([self._check(one, rng) for one in groups]), strict=True):
            second = {number: text for name, number, text in _sections(reply) if name == "response"}
            for number, draft in enumerate(group, 1):
                if (text := second.get(str(number))) and self._agree(draft, text):
                    agreed.add(draft.question)
        return [one for one in drafts if one.question in agreed]

    def _agree(self, draft: Draft, second: str) -> bool:
        grade = self.reflector.task.grade(draft.example, second)
        return grade.correct and not grade.doubt

    def _request(self, target: Target, rng: random.Random) -> list[Message]:
        problem, meaning = target.problem, meaning_of(target.lesson)
        peers = self._peers(problem.example.context, rng)
        piece = meaning.piece if meaning else problem.response
        groups = [
            [problem],
            [one for one in peers if self.evidence.parts.has(one.response, piece)][:_WITH_LESSON],
            [one for one in peers if target.wrong and one.response == target.wrong][:_NEAREST],
            sorted(peers, key=lambda one: -same_shape(one.question, problem.question))[:_NEAREST],
            peers,
        ]
        shown = list({one.example.id: one for group in groups for one in group}.values())[:_SHOWN]
        asked = {own for one in shown for own in self.glossary.asked_by(one.question)}
        others = [one for one in self.glossary if one in asked and one != meaning]
        others.sort(key=lambda one: not self.evidence.tells_secret(one))
        unused = [one for one in self.glossary if self.evidence.support(one) == [] and one != meaning]
        lessons = [*map(str, [*others, *rng.sample(unused, len(unused))][:_OTHER_LESSONS])]
        values = {
            "lesson": target.lesson,
            "lessons": [*lessons, *self._notes_on(f"{problem.question} {target.lesson}")],
            "facts": self.evidence.parts.facts([problem.response]) if problem.example.made_up else "",
            "wrong": target.wrong,
            "count": PROBLEMS_PER_CALL,
        }
        return self._prompt("practice_write", shown, values)

    def _check(self, drafts: list[Draft], rng: random.Random) -> list[Message]:
        """With each question's nearest solved problems, which do not depend on the first response."""
        peers = self._peers(drafts[0].example.context, rng)
        nearest = [max(peers, key=lambda one: same_shape(one.question, draft.question)) for draft in drafts]
        shown = list({one.example.id: one for one in nearest}.values())
        used = {own for one in drafts for own in self.glossary.within(one.question)}
        lessons = [str(one) for one in self.glossary if one in used]
        questions = [one.question for one in drafts]
        lessons += self._notes_on(" ".join(questions))
        sources = [one.sources[0].answer for one in drafts if one.sources[0].made_up]
        facts = self.evidence.parts.facts(sources) if sources else ""
        return replace(self, needs_answers=False)._prompt(
            "practice_check", shown, {"lessons": lessons, "questions": questions, "facts": facts}
        )

    def _notes_on(self, text: str) -> list[str]:
        words = set(stems(text))
        return sorted(self.notes, key=lambda one: -len(words.intersection(stems(one))))[:_NOTES_SHOWN]

    def _peers(self, context: Sequence[Message], rng: random.Random) -> list[Solved]:
        peers = [one for one in self.evidence.solved.values() if one.example.context == context]
        return rng.sample(peers, min(len(peers), _MOST_PEERS))

    def _prompt(self, template: str, shown: Sequence[Solved], values: dict) -> list[Message]:
        reflector, context = self.reflector, shown[0].example.context
        count, tools = reflector.model.count_tokens, tools_of(context) or getattr(reflector.task, "tools", [])
        setting = [
            setting_of(reflector.task, shown[0].example),
            *(turn["content"] for turn in context),
            json.dumps(tools) if tools else "",
        ]

        def write(limit: int) -> list[Message]:
            examples = [
                {
                    "question": shorten(one.question, limit, count),
                    "answer": shorten(one.example.answer, limit, count) if self.needs_answers else "",
                    "response": shorten(one.response, limit, count),
                }
                for one in shown
            ]
            instruction = shorten("\n\n".join(filter(None, setting)), 8 * limit, count)
            cut = {"facts": shorten(values["facts"], 16 * limit, count)}
            cut |= {"wrong": shorten(values["wrong"], limit, count)} if "wrong" in values else {}
            text = reflector.prompts.render(
                template, instruction=instruction, examples=examples, **values | cut
            )
            return [user_turn(text)]

        return fitted(write, reflector.max_prompt_tokens, count)


def _problems(reply: Completion) -> list[dict[str, str]]:
    """Each one's texts, by their headings."""
    problems: list[dict[str, str]] = []
    for name, _, text in _sections(reply):
        if name == "question":
            problems.append({})
        if problems:
            problems[-1].setdefault(name, text)
    return problems


def _sections(reply: Completion) -> list[tuple[str, str, str]]:
    """Each heading, its number and its text. The last of a reply that was cut off is not whole."""
    text, headings = after_thinking(reply.text), list[re.Match[str]]()
    for one in _HEADING.finditer(text):
        # Worked responses often end with a line "Answer:".
        if one[1].lower() != "answer" or not headings or headings[-1][1].lower() != "response":
            headings.append(one)
    ends = [*(one.start() for one in headings[1:]), len(text)]
    found = [
        (one[1].lower(), one[2], _unfenced(text[one.end() : end]))
        for one, end in zip(headings, ends, strict=False)
    ]
    return found if reply.finish == "stop" else found[:-1]


def _unfenced(text: str) -> str:
    return fence[1] if (fence := _FENCED.fullmatch(text.strip())) else text.strip()
