"""What reflection is worth, with a model and a finished run that had waves.

`prompts` asks the model for corrections of training problems in three ways. `successes` asks it whether each
of the policy's successes is right, and prints them, to be compared with a reader's judgement of which are
luck. `lessons` repeats the run's `memory` arm with the written lessons shown; name the run's own model.
"""

import argparse
from dataclasses import replace

from rft.core.identity import unit_hash
from rft.core.process import prepare_process
from rft.core.progress import Progress
from rft.core.results import Comparison
from rft.core.types import Example, Message, user_turn
from rft.diagnosis.reading import read_verdict
from rft.method.exploration import best_first
from rft.method.reflection import replies
from rft.method.retrieval import best_success
from rft.method.sampling import Draw, Sampler, by_problem, failures
from rft.method.setup import make_retriever, open_memory, open_policy
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.results.evaluation import compare, wilson
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_plan, stored_splits
from rft.tasks.presentation import Presentation
from rft.tasks.references import is_teachable

_VERDICT_TOKENS = 4
_AGAIN = (
    "That is not right. {feedback}\n"
    "Answer again from the start, in the same form, without mentioning that try."
)


def try_prompts(run: RunFolder, limits: TokenLimits, sampler: Sampler, count: int) -> None:
    problems, shown = limits.problems, _presentation(run)
    train = problems.splits.train
    first = zip(train, by_problem(train, run.round(1).attempts), strict=True)
    failed = [(one, failures(best_first(own))[0]) for one, own in first if not best_success(own)]
    failed = sorted(failed, key=lambda pair: unit_hash("probe", pair[0].id))[:count]
    plain = _with_cases(run, limits, [one for one, _ in failed], shown)
    ways: dict[str, list[Draw]] = {"afresh": [], "with the wrong attempt": [], "with the reference": []}
    for (example, wrong), draw in zip(failed, plain, strict=True):
        *before, question = draw.messages
        again = user_turn(_AGAIN.format(feedback=wrong.grade.feedback))
        prompts = (
            draw.messages,
            [*draw.messages, Message(role="assistant", content=wrong.response), again],
            [*before, user_turn(f"{question['content']}\nThe expected result is {example.answer[:200]}")],
        )
        for draws, messages in zip(ways.values(), prompts, strict=True):
            draws.append(replace(draw, messages=messages))
    # In one batch, so that a problem's cases are encoded once.
    attempts = sampler.run([draw for draws in ways.values() for draw in draws], lambda: None)
    for place, way in enumerate(ways):
        own = attempts[place * len(failed) : (place + 1) * len(failed)]
        _print_share(way, list(map(is_teachable, own)), compare(attempts[: len(failed)], own))


def judge_successes(run: RunFolder, limits: TokenLimits, sampler: Sampler, count: int) -> None:
    problems, files = limits.problems, run.round(1)
    train = problems.splits.train
    streams = zip(train, by_problem(train, files.attempts), by_problem(train, files.retries), strict=True)
    found = [
        (example, best.response)
        for example, attempts, retries in streams
        if (best := best_success([*attempts, *retries])) and best.aid != "correction"
    ][:count]
    asking = user_turn(problems.prompts.render("diagnose_detect"))
    prompts = [
        [*problems.prompt_builder.bare(example), Message(role="assistant", content=response), asking]
        for example, response in found
    ]
    for index, reply in replies(sampler.policy, prompts, [0] * len(prompts), _VERDICT_TOKENS, 0):
        example, response = found[index]
        print(read_verdict(reply.text), repr(example.question), repr(response), sep=" | ")


def show_lessons(run: RunFolder, limits: TokenLimits, sampler: Sampler, count: int) -> None:
    asked, shown = limits.problems.splits.eval[:count], replace(_presentation(run), written=True)
    answers = sampler.run(_with_cases(run, limits, asked, shown), lambda: None)
    without = list(run.arm("memory"))[:count]
    for name, own in {"cases alone": without, "with written lessons": answers}.items():
        _print_share(name, [one.grade.correct for one in own], compare(without, own))


def _with_cases(run: RunFolder, limits: TokenLimits, asked: list[Example], shown: Presentation) -> list[Draw]:
    assert limits.chat is not None
    retriever = make_retriever(limits, open_memory(run.path, limits.config), limits.chat.count_tokens)
    found = zip(asked, retriever.cases(asked, shown), strict=True)
    return [Draw.with_cases(limits.problems.prompt_builder, one, cases, shown) for one, cases in found]


def _presentation(run: RunFolder) -> Presentation:
    return stored_plan(run).presentation or Presentation(k=0)


def _print_share(name: str, outcomes: list[bool], change: Comparison) -> None:
    count, total = sum(outcomes), len(outcomes)
    print(f"{name}: {count}/{total} {wilson(count, total)}, p = {change.p_value:.2g}")


def main() -> None:
    probes = {"prompts": try_prompts, "successes": judge_successes, "lessons": show_lessons}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe", choices=probes)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("model")
    parser.add_argument("--count", type=int, default=48, help="the most problems")
    options = parser.parse_args()
    prepare_process()
    config = stored_config(options.run)
    config = replace(config, model=replace(config.model, name=options.model))
    with Problems.of(config, stored_splits(options.run)) as problems:
        limits = TokenLimits(config, problems, reflects=False)
        model = open_policy(limits, "transformers", Progress(), log=options.run.vllm_log, lora_rank=None)
        sampler = Sampler(policy=model, task=problems.task, max_tokens=limits.answer_tokens)
        probes[options.probe](options.run, limits, sampler, options.count)


if __name__ == "__main__":
    main()
