"""The control for DPO: the chosen sides of a run's pairs, for `method=sft_gold data.worked=FILE`."""

import argparse
from pathlib import Path

from rft.data.files.writing import writer_for
from rft.runs.store.folder import RunFolder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("to", type=Path, help="a new .jsonl, .csv or .xlsx file")
    options = parser.parse_args()
    rounds = map(options.run.round, range(1, options.run.rounds_begun() + 1))
    latest = {pair.example_id: pair for files in rounds for pair in files.pairs}
    writer_for(options.to)(
        [
            {"id": id, "question": pair.prompt[-1]["content"], "response": pair.chosen[0]["content"]}
            for id, pair in latest.items()
        ]
    )


if __name__ == "__main__":
    main()
