"""Error types, from the only model that is shown the correct answer. Nothing that it says is shown again."""

from collections.abc import Sequence
from dataclasses import dataclass

from rft.core.generation import Generator, Request
from rft.core.types import Example, shown_images, user_turn
from rft.diagnosis.reading import read_error_type
from rft.method.mistakes import describe, named_slips
from rft.method.sampling import Tick
from rft.runs.diagnoses.records import Answer, Reply
from rft.tasks.extraction import without_thinking
from rft.tasks.presentation import PromptBuilder


@dataclass(frozen=True, kw_only=True)
class Judge:
    model: Generator
    prompt_builder: PromptBuilder
    problems: Sequence[Example]
    max_tokens: int
    max_prompt_tokens: int

    def label(self, answers: Sequence[Answer], tick: Tick) -> list[Reply]:
        replies = {}
        for index, (completion,) in self.model.generate(list(map(self._request, answers))):
            replies[index] = Reply(
                answer_id=answers[index].id,
                condition="judge",
                text=completion.text,
                reading=read_error_type(completion.text),
                tokens=completion.tokens,
                prompt_tokens=completion.prompt_tokens,
            )
            tick()
        return [replies[index] for index in range(len(answers))]

    def _request(self, answer: Answer) -> Request:
        example, response = self.problems[answer.row], without_thinking(answer.response)
        # The question counts twice, which leaves a fifth for the template and the slips.
        limit = self.max_prompt_tokens // 5
        told = describe(example, [response], self.prompt_builder.task, limit, self.model.count_tokens)
        prompt = self.prompt_builder.prompts.render(
            "diagnose_judge",
            question=told.question,
            response=told.responses[0],
            answer=told.answer,
            slips=named_slips(response),
        )
        images = shown_images(example)
        return Request(messages=[user_turn(prompt, images)], max_tokens=self.max_tokens)
