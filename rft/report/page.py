"""Rendering a page so that users' and models' text stays text.

Templates escape every value, the script builds its lists from text nodes, and the Content-Security-Policy
admits only this package's own style sheet and script, by their hashes.
"""

import base64
import functools
import hashlib
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from rft.core.arms import ARMS
from rft.core.disk.files import write_lines
from rft.core.terminal import counted, printable
from rft.report import wording

_HERE = Path(__file__).parent


def write_page(path: Path, template: str, *, data: Mapping[str, Any] | None = None, **values: Any) -> Path:
    """`data` is embedded as JSON, for the script."""
    page = environment().get_template(f"{template}.html.jinja")
    text = printable(page.render(values, data=_printable(data), name=path.resolve().parent.name))
    # No lock is held, so each writer needs a draft of its own.
    write_lines(path, [text], secrets.token_hex(4))
    return path


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    return list(map(_printable, value)) if isinstance(value, list) else value


@functools.cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    made.filters |= {
        "clip": wording.clip,
        "counted": counted,
        "duration": wording.duration,
        "number": "{:,}".format,
        "percent": wording.percent,
        "p_value": wording.p_value,
        "standing": wording.standing,
    }
    style, script = ((_HERE / "static" / name).read_text("utf-8") for name in ("report.css", "report.js"))
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    made.globals |= {
        "style": Markup(style),
        "script": Markup(script),
        "policy": Markup(policy),
        "ARMS": wording.ARMS,
        "ARM_STYLES": {name: place for place, name in enumerate(ARMS)},
        "TRAINED_ARMS": [name for name, arm in ARMS.items() if arm.is_trained],
    }
    return made


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
