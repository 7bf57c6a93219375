"""Any source of rows, as one kind of table. The reader is chosen by what the file holds."""

import gzip
import re
import zlib
from collections.abc import Collection
from pathlib import Path

from rft.core.disk.encoding import decode
from rft.core.errors import InputError, nearest
from rft.data.files.delimited import read_delimited
from rft.data.files.grid import drop_totals
from rft.data.files.json_rows import read_json
from rft.data.files.names import SPLITS
from rft.data.files.rows import MAX_FILE_BYTES, Table

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_FILE_SUFFIXES = _JSON_SUFFIXES | {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".parquet", ".gz"}
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"


def read_rows(
    source: str | Path,
    *,
    expected: Collection[str] = (),
    hub_config: str | None = None,
    encoding: str | None = None,
    purpose: str = "train",
) -> Table:
    """Read a file, a folder or a Hub data set. `SOURCE:NAME` picks a sheet, a split or a list in JSON.

    A row that cannot be read is in the table's `problems`; a source without any row raises InputError.
    `expected` holds column names beyond the usual ones, which help to find a header below a title.
    `purpose` (train, validation or eval) decides the default split of a data set that has several.
    """
    location, part = split_source(str(source))
    path = Path(location).expanduser()
    try:
        if hub_config is None and (file := _file_for_split(path, (part,) if part else SPLITS[purpose])):
            table = _read_file(file, None, expected, encoding)
        elif path.is_dir() or (not path.exists() and _is_hub_name(location)):
            from rft.data.files.arrow import read_dataset

            table = read_dataset(str(path), part, hub_config, purpose)
        else:
            table = _read_file(path, part, expected, encoding)
    except FileNotFoundError:
        similar = nearest(path.name, [each.name for each in path.parent.glob("*")])
        hint = f"Did you mean {path.with_name(similar)}?" if similar else "Check the path."
        if not path.suffix:
            hint += " A Hub data set is named OWNER/NAME."
        raise InputError(f"There is no file {path.absolute()}. {hint}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    table.folder = (path if path.is_dir() else path.parent if path.exists() else Path()).absolute()
    drop_totals(table)
    if not table.rows:
        reason = table.problems[0] if table.problems else "It needs column names, and a row for each problem."
        raise InputError(f"{source} has no usable rows. {reason}")
    return table


def split_source(source: str) -> tuple[str, str | None]:
    """`book.xlsx:Test` as its location and its part. A file whose name has a colon is left whole."""
    location, colon, part = source.rpartition(":")
    if not colon or not part or re.search(r"[/\\]", part) or Path(source).expanduser().exists():
        return source, None
    return location, part


def _file_for_split(folder: Path, splits: Collection[str]) -> Path | None:
    """`train.csv` in a plain folder, which is read here because `datasets` would make 7 of `007`."""
    files = [file for file in folder.glob("*") if file.stem in splits and file.suffix in _FILE_SUFFIXES]
    return files[0] if len(files) == 1 else None


def _is_hub_name(location: str) -> bool:
    # A mistyped path must not be sent to the Hub.
    path = Path(location)
    looks_local = path.suffix.lower() in _FILE_SUFFIXES or path.parent.is_dir()
    return bool(_HUB_NAME.fullmatch(location)) and not looks_local


def _read_file(path: Path, part: str | None, expected: Collection[str], encoding: str | None) -> Table:
    size = path.stat().st_size
    with path.open("rb") as file:
        data = file.read(4)
        if data == b"PK\x03\x04":
            from rft.data.files.workbooks import read_workbook

            return read_workbook(path, part, expected)
        if data == _OLD_OR_LOCKED_WORKBOOK:
            raise InputError(f"{path} is an old .xls workbook, or has a password. Save it as .xlsx or CSV.")
        if data == b"PAR1" and part is None:
            from rft.data.files.arrow import read_parquet

            return read_parquet(path)
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(path) as packed:
                data = packed.read(MAX_FILE_BYTES + 1)
        elif size <= MAX_FILE_BYTES:
            data += file.read()
    if max(size, len(data)) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Split it, or use Parquet.")
    text, notes = decode(data, path.name, encoding)
    # A table copied from a chat comes in a code fence. The lines stay, so that their numbers hold.
    if opening := re.match(r"(\s*)```\w*\n", text):
        text = opening[1] + "\n" + text[opening.end() :].rstrip().removesuffix("```")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _JSON_SUFFIXES or re.match(r'\s*(\[\s*)?\{\s*"', text):
        table = read_json(text, path.name, part)
    elif part is not None:
        raise InputError(f"{path} has no sheets or splits. Leave out ':{part}'.")
    else:
        table = read_delimited(text, path.name, expected)
    table.notes[:0] = notes
    return table
