"""Error types, from the only model that is shown the correct answer. Nothing that it says is shown again."""

from collections.abc import Sequence

from rft.core.generation import Request
from rft.core.types import shown_images, user_turn
from rft.diagnosis.models import Models
from rft.diagnosis.reading import read_error_type
from rft.method.mistakes import describe, named_slips
from rft.method.sampling import Tick
from rft.runs.diagnoses.records import Answer, Reply
from rft.runs.planning.problems import Problems
from rft.tasks.reading.extraction import without_thinking


def error_types(models: Models, problems: Problems, answers: Sequence[Answer], tick: Tick) -> list[Reply]:
    judge, replies = models.judge, {}
    assert judge is not None

    def request(answer: Answer) -> Request:
        example, response = problems.splits.eval[answer.row], without_thinking(answer.response)
        # The question counts twice, which leaves a fifth for the template and the slips.
        limit = models.limits.reflection_prompt_tokens // 5
        told = describe(example, [response], problems.task, limit, judge.count_tokens)
        prompt = problems.prompts.render(
            "diagnose_judge",
            question=told.question,
            response=told.responses[0],
            answer=told.answer,
            slips=named_slips(response),
        )
        return Request(messages=[user_turn(prompt, shown_images(example))], max_tokens=models.judge_tokens)

    for index, (completion,) in judge.generate(list(map(request, answers))):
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
