"""`rft export`."""

import argparse
from typing import Any

from rft.cli.parser import Parser
from rft.core.errors import InputError
from rft.core.terminal import show, tallied

_MODELS = ("adapter", "merged", "gguf")
_DATA = ("pairs", "reflection-tuning", "instructions", "practice")
_KINDS = """kinds:
  adapter            for PEFT, with the prompt, the decoding settings, any lessons and a model card
  merged             the same as one whole model, for transformers or vLLM
  gguf               a merged export with model.gguf, for llama.cpp or Ollama
  pairs              prompt, chosen, rejected: for TRL's DPOTrainer
  reflection-tuning  responses that answer, check and correct: for TRL's SFTTrainer
  instructions       instruction, response: how to think through a mistake
  practice           the made-up problems with their responses: for TRL's SFTTrainer"""


def main(argv: list[str]) -> None:
    parser = Parser(
        prog="rft export",
        description="Write a run's model, or its curated training data, for use elsewhere.",
        epilog=_KINDS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", metavar="RUN", help="its folder")
    parser.add_argument("--as", dest="kind", metavar="KIND", required=True, choices=(*_MODELS, *_DATA))
    parser.add_argument("--to", metavar="PATH", required=True, help="a new folder, or for data a .jsonl file")
    parser.add_argument(
        "--dtype", choices=("float32", "bfloat16"), help="of merged weights; by default float32"
    )
    parser.add_argument("--no-balance", action="store_true", help="of data, keep the rows of every kind")
    parser.add_argument(
        "--with-memory", action="store_true", help="of a model, the whole memory, whichever arm was chosen"
    )
    parser.add_trust_flag()
    arguments = parser.parse_args(argv)
    if arguments.dtype and arguments.kind != "merged":
        raise InputError("--dtype is for --as merged. Remove it.")
    if arguments.with_memory and arguments.kind not in _MODELS:
        raise InputError("--with-memory is for a model. Remove it.")
    if arguments.no_balance and arguments.kind not in _DATA:
        raise InputError("--no-balance is for data. Remove it.")

    from rft.core.progress import Progress, noise_to
    from rft.runs.store.folder import RunFolder
    from rft.serving.export.data import export_data
    from rft.serving.export.destination import Destination
    from rft.serving.export.model import export_model

    kind: Any = "merged" if arguments.kind == "gguf" else arguments.kind
    run, destination = RunFolder(arguments.run), Destination.checked(arguments.to, kind)
    with Progress().stage(f"export {arguments.kind}"), noise_to(None):
        if arguments.kind in _MODELS:
            notes = export_model(
                run,
                kind,
                destination,
                arguments.dtype,
                whole_memory=arguments.with_memory,
                with_gguf=arguments.kind == "gguf",
            )
            lines = [
                f"Wrote {destination.path}. Its README.md has the figures, and how to use it.",
                *notes,
            ]
        else:
            made = export_data(run, arguments.kind, destination, balance=not arguments.no_balance)
            lines = [
                f"Wrote {made.rows:,} rows to {destination.path}: {tallied(made.kinds.items())}.",
                f"Removed: {tallied(made.removed.items()) or 'none'}.",
            ]
            if count := made.removed.get("unbalanced"):
                lines.append(
                    f"\nNOTE: {count:,} sound rows were left out, so that no one kind outweighs the others. "
                    "To keep them, add --no-balance."
                )
    show(*lines)
