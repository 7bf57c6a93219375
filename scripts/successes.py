"""Write the problems that a run solved, each with its shortest success as `solution`, as JSON Lines.

`method=sft_gold` on this file is supervised training on the very successes that the run's pairs hold.
"""

import argparse
import json
from collections import defaultdict

from rft.method.retrieval import best_success
from rft.runs.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--answer-key", default="answer", help="as in the held-out file")
    options = parser.parse_args()
    run, attempts = RunFolder(options.run), defaultdict(list)
    for files in map(run.round, range(1, run.rounds_begun() + 1)):
        for attempt in (*files.attempts, *files.retries):
            attempts[attempt.example_id].append(attempt)
    for one in run.split("train"):
        if best := best_success(attempts[one.id]):
            row = {"question": one.question, options.answer_key: one.answer, "solution": best.response}
            print(json.dumps(row))


if __name__ == "__main__":
    main()
