"""`rft diagnose`."""

from rft.cli.parser import SWEEP_FLAGS
from rft.core.errors import InputError

USAGE = """usage: rft diagnose [KEY=VALUE ...] [--multirun]

Can a model find, place and fix its own mistakes? It is never shown the correct answer.
In a used run_dir it goes on where it stopped.

  rft diagnose task=math data.eval=problems.jsonl model.name=Qwen/Qwen3-1.7B
  rft diagnose diagnose.run=outputs/my-run
  rft diagnose --multirun task=math data.eval=solutions.jsonl model.name=ONE,OTHER

  task=NAME  data.eval=FILE  data.eval_limit=N            the problems, with or without answers to examine
  model.name=ID_OR_FOLDER  backend=server backend.url=URL a model, here or behind an endpoint
  diagnose.run=RUN                                        or a run's model, task, held-out set and memory
  diagnose.balanced=N                                     N answers, half right and half wrong
  diagnose.conditions=detect  diagnose.rounds=N           what is asked, and how many revisions
  memory.bank=NAME                                        lessons to give
  reflector=model reflector.name=ID  diagnose.judge=false who labels the error types

docs/configuration.md lists every key."""


def main(argv: list[str]) -> int:
    if not argv:
        print(USAGE)
        return 0
    overrides = [argument for argument in argv if argument not in SWEEP_FLAGS]
    if any(override.lstrip("+").startswith("rounds=") for override in overrides):
        raise InputError("rounds counts rounds of training. For rounds of revision, use diagnose.rounds.")
    if len(overrides) < len(argv):
        from rft.cli.sweep import run_sweep

        return run_sweep(overrides, command="diagnose")
    from rft.diagnosis.api import run_diagnosis
    from rft.runs.config.compose import load_config

    run_diagnosis(load_config(overrides))
    return 0
