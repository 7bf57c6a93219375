"""Taking a lesson out of a run's batch files, where a request and its reply go together."""

from pathlib import Path

from rft.models.generation.remote.batch_files import exchanges_in, read_records, write_records
from rft.runs.purging.traces import Traces


def erase_from_batches(folder: Path, traces: Traces) -> int:
    """Returns how many files changed. Lines that cannot be read go too, since they could hold anything."""
    exchanges = exchanges_in(folder)
    files = {path: list(read_records(path)) for one in exchanges for path in (one.requests, one.replies)}
    lines = (line for own in files.values() for line in own if line)
    gone = {line["custom_id"] for line in lines if traces.within(line) != line}
    changed = 0
    for path, own in files.items():
        kept = [line for line in own if line and line["custom_id"] not in gone]
        if len(kept) < len(own):
            changed += 1
            write_records(path, kept)
    for exchange in exchanges:
        if files[exchange.requests] and not exchange.requests.stat().st_size:
            exchange.requests.unlink()
    return changed
