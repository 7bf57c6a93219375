"""What constrained decoding costs per token, on a finished run's validation problems.

The trained model writes much the same either way, so the difference in time is the constraint's.
"""

import argparse
import statistics
import time
from collections import Counter, defaultdict

from rft.core.process import prepare_process
from rft.method.sampling import Draw, Sampler
from rft.runs.planning.limits import TokenLimits
from rft.runs.planning.problems import Problems
from rft.runs.store.answer_settings import stored_config
from rft.runs.store.folder import RunFolder
from rft.runs.store.manifest import stored_splits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    prepare_process()
    from rft.models.generation.local.policy import TransformersPolicy

    run = RunFolder(options.run)
    config = stored_config(run)
    problems = Problems.of(config, stored_splits(run))
    limits = TokenLimits(config, problems)
    assert limits.chat is not None
    policy = TransformersPolicy(config.model, config.backend, limits.chat, print)
    policy.use(run.adapter)
    draws = [
        Draw(example=one, messages=problems.prompt_builder.bare(one)) for one in problems.splits.validation
    ]
    samplers = {
        name: Sampler(policy=policy, task=problems.task, max_tokens=limits.answer_tokens, form=form)
        for name, form in (("free", None), ("constrained", limits.plan.form))
    }
    samplers["constrained"].run(draws[:1], lambda: None)  # loads the model
    milliseconds = defaultdict(list)
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for repeat in range(options.repeats):
        # Other questions each time, since a question's grammar is compiled only once.
        some = draws[repeat :: options.repeats]
        for name, sampler in samplers.items():
            start = time.perf_counter()
            answers = sampler.run(some, lambda: None)
            spent = 1000 * (time.perf_counter() - start)
            milliseconds[name].append(spent / sum(len(one.token_ids) for one in answers))
            verdicts[name].update(one.grade.verdict for one in answers)
    for name, own in milliseconds.items():
        spread = f"{min(own):.1f}–{max(own):.1f}"
        print(f"{name}: {statistics.median(own):.1f} ms a token ({spread}); {dict(verdicts[name])}")


if __name__ == "__main__":
    main()
