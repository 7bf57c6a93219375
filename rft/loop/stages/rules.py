"""The stage that proposes rules after the first round's waves, and keeps those that win a trial."""

from dataclasses import replace

from rft.core.identity import unit_hash
from rft.core.results import Rule
from rft.core.types import EVERY_PROBLEM, Attempt, Case, Example, Lesson
from rft.loop.round import Round
from rft.loop.stages import lessons
from rft.method import rules
from rft.method.sampling import Draw, Tick
from rft.runs.results.evaluation import compare

# A share of the problems, so that the trials stay a small part of the round.
_TRIAL_SHARE, _SMALLEST_TRIAL, _LARGEST_TRIAL = 8, 12, 64
_LEAST_GAIN = 3


def find_rules(round: Round) -> None:
    context, files = round.context, round.files
    size = min(_LARGEST_TRIAL, len(round.examples) // _TRIAL_SHARE)
    if round.number > 1 or not context.reflector or size < _SMALLEST_TRIAL or files.rules.exists():
        return
    shuffled = sorted(round.examples, key=lambda one: unit_hash(round.seed("rules"), one.id))
    _propose(round, shuffled)
    candidates = rules.merged(files.proposed_rules)[: rules.MOST_TRIED]
    sources = {key for rule in candidates for key in rule.sources}
    others = [one for one in shuffled if sources.isdisjoint(one.source_keys)][:size]
    tried = [_tried(round, rule, number, others) for number, rule in enumerate(candidates, 1)]
    kept = [
        Lesson(
            lesson=rule.text,
            question=EVERY_PROBLEM,
            sources=rule.sources,
            pinned=True,
            run=context.run_id,
            round=round.number,
        )
        for rule in tried
        if rule.kept
    ]
    if kept:
        context.memory.add(kept)
    files.rules.write(tried)


def _propose(round: Round, examples: list[Example]) -> None:
    context, files, settings = round.context, round.files, round.config.reflector
    spent = sum(one.aid == "correction" for one in files.retries)
    spent += sum(one.screened != "not_asked" for one in files.reflections)
    calls = (
        rules.CALLS if settings.max_calls is None else max(0, min(rules.CALLS, settings.max_calls - spent))
    )
    history, chat = round.history(round.number), context.limits.reflector_chat
    contrasts = [found for one in examples if (found := rules.contrast(one, history[one.id]))][:calls]

    def work(batch: list[rules.Contrast], tick: Tick) -> list[Rule]:
        return rules.propose(lessons.reflector(round, files.replies), batch, not chat or chat.thinks, tick)

    with lessons.reflectors_turn(round, is_asked=bool(contrasts)):
        context.run_stage("reflect", files.proposed_rules, lambda: contrasts, work, "propose rules")
    files.replies.unlink(missing_ok=True)


def _tried(round: Round, rule: Rule, number: int, examples: list[Example]) -> Rule:
    def answer(trial: int, advice: tuple[Case, ...]) -> None:
        def work(batch: list[Example], tick: Tick) -> list[Attempt]:
            found = zip(batch, round.context.retriever.cases(batch, round.shown), strict=True)
            draws = [
                Draw.with_cases(round.prompt_builder, one, (*advice, *cases), round.shown)
                for one, cases in found
            ]
            return round.context.sampler(round.start).run(draws, tick)

        round.context.run_stage(
            "reflect", round.files.rule_trial(trial), lambda: examples, work, f"try rule {trial}"
        )

    answer(0, ())
    answer(number, (Case(lesson_id="", question=EVERY_PROBLEM, answer="", response="", lesson=rule.text),))
    change = compare(round.files.rule_trial(0), round.files.rule_trial(number))
    wins = change.fixed - change.broken >= _LEAST_GAIN and change.fixed >= 2 * change.broken
    return replace(rule, tried=len(examples), fixed=change.fixed, broken=change.broken, kept=wins)
