"""Names for local folders, for files that leave the machine. The paths stay in the user's state folder."""

import contextlib
import re
from pathlib import Path

from platformdirs import user_state_path

from rft.core.disk.files import write_lines
from rft.core.identity import digest

# No Hub id begins so, and on another machine it is where a copy of the folder is looked for.
_ALIAS = re.compile(r"\./([\w.-]*-[0-9a-f]{6})")


def alias(name: str) -> str:
    """A model's Hub id as it is; for a folder, its last part with a mark that tells it from others."""
    if not name or not (Path(name).is_absolute() or Path(name).is_dir()):
        return name
    place = Path(name).resolve()
    last = re.sub(r"[^\w.-]", "_", place.name)
    short = f"{last}-{digest(str(place))[:6]}"
    # Without the note, this machine must be told the place as any other is.
    with contextlib.suppress(OSError):
        write_lines(_note(short), [str(place)])
    return f"./{short}"


def real_place(name: str) -> str:
    """The folder that an alias stands for on this machine. Any other name is returned as it is."""
    if (match := _ALIAS.fullmatch(name)) and not Path(name).is_dir() and _note(match[1]).exists():
        return _note(match[1]).read_text(encoding="utf-8")
    return name


def _note(short: str) -> Path:
    return user_state_path("rft") / "places" / short
