"""The control for corrections: a run's reflector answers its training problems unaided, as often as the run
called it. The accepted answers go into a file for `method=sft_gold data.worked=FILE`.
"""

import argparse
from pathlib import Path

from rft.core.identity import unit_hash
from rft.core.process import prepare_process
from rft.core.progress import Progress
from rft.data.files.writing import writer_for
from rft.method.retrieval import best_success
from rft.method.sampling import Draw, Sampler, by_problem
from rft.method.setup import open_reflector
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits


def calls_of(run: RunFolder) -> int:
    """For corrections and lessons."""
    return sum(
        sum(one.aid == "correction" for one in files.retries)
        + sum(one.tokens > 0 for one in files.reflections)
        for files in map(run.round, range(1, run.rounds_begun() + 1))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder, help="one with reflector=model or reflector=server")
    parser.add_argument("to", type=Path, help="a new .jsonl, .csv or .xlsx file")
    options = parser.parse_args()
    prepare_process()
    write = writer_for(options.to)
    config, calls = stored_config(options.run), calls_of(options.run)
    with Problems.of(config, stored_splits(options.run)) as problems:
        limits = TokenLimits(config, problems)
        reflector = open_reflector(limits, None, "transformers", Progress(), log=options.run.vllm_log)
        if reflector is None:
            raise SystemExit(f"{options.run.path} has no reflector beside its policy.")
        # Every problem is asked once before any is asked again.
        asked = sorted(problems.splits.train, key=lambda one: unit_hash(config.seed, one.id))[:calls]
        draws = [
            Draw(
                example=one,
                messages=problems.prompt_builder.bare(one),
                n=len(range(place, calls, len(asked))),
            )
            for place, one in enumerate(asked)
        ]
        sampler = Sampler(
            policy=reflector,
            task=problems.task,
            max_tokens=limits.correction_tokens,
            temperature=config.reflector.temperature,
            seed=config.seed,
        )
        best = map(best_success, by_problem(asked, sampler.run(draws, lambda: None)))
        rows = [
            {"id": one.id, "question": one.question, "response": found.response}
            for one, found in zip(asked, best, strict=True)
            if found
        ]
    write(rows)
    print(f"{calls} calls solved {len(rows)} of {len(asked)} problems.")


if __name__ == "__main__":
    main()
