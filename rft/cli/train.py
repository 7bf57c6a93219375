"""`rft train`."""

from rft.cli.parser import SWEEP_FLAGS

USAGE = """usage: rft train [KEY=VALUE ...] [--multirun]

Sample, reflect, remember, retry, pair, train and evaluate, round after round.
With no data it runs the quickstart. In a used run_dir it goes on where that run stopped.

  rft train task=labels data.train=messages.csv model.name=Qwen/Qwen3-1.7B
  rft train --multirun dpo.beta=0.05,0.1 seed=0,1

  task=labels|math|choice|exact|json|transform|custom     how to ask and grade
  task=sql task.database=FILE  task=python|regex          or check by rows, tests or strings
  data.train=FILE  data.eval=FILE  data.train_limit=N     the problems
  model.name=ID_OR_FOLDER  model.quantization=4bit        the policy
  backend=auto|transformers|vllm                          what samples it
  backend=server backend.url=URL                          or a vLLM server that you run
  reflector=model reflector.name=ID_OR_FOLDER             another model reflects
  reflector=server reflector.url=URL reflector.name=NAME  or an OpenAI-compatible service
  reflector=batch reflector.name=NAME                     or one that answers files of requests
  method=reflect|memory_only|cases_only                   the method, or a control
        |plain_dpo|rejection_sampling|sft_gold|...
  data.worked=FILE                                        a few correct responses to start from
  from_run=RUN [--trust-code]                             build on an earlier run, and its feedback
  dpo.processes=N                                         train on N GPUs
  backend.devices=[I,J]  backend.data_parallel=N          vLLM's GPUs, and its copies of the model
  tracker=tensorboard|wandb                               log there too
  rounds=N  seed=N  run_dir=FOLDER  experiment=NAME

With --multirun, commas separate the values to try:
  hydra.sweep.dir=FOLDER                                  in place of run_dir
  hydra/launcher=joblib|submitit_local|submitit_slurm     jobs side by side, on GPUs of their own
  hydra/sweeper=optuna 'dpo.beta=interval(0.02,0.5)'      search, by validation accuracy

`rft check` takes the same keys and shows what would happen. docs/configuration.md lists every key."""


def main(argv: list[str]) -> int:
    overrides = [argument for argument in argv if argument not in SWEEP_FLAGS]
    if len(overrides) < len(argv):
        from rft.cli.sweep import run_sweep

        return run_sweep(overrides)
    from rft.loop.api import train

    train(overrides)
    return 0
