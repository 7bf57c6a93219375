"""Trying a user's template on made-up values, so that a fault shows before the stage that needs it."""

import jinja2
from jinja2 import meta, nodes

_CASE = dict.fromkeys(("lesson_id", "question", "answer", "response", "lesson"), "text")
# Any other value is text.
_VALUES: dict[str, object] = {
    "attempts": [{"response": "text", "feedback": "text"}] * 2,
    "examples": [_CASE] * 2,
    "notes": [{"advice": "text", "case": _CASE | {"images": (), "similarity": 1.0}}] * 2,
    **dict.fromkeys(("error_types", "slips", "negative_samples", "lessons", "questions"), ("text", "text")),
    **dict.fromkeys(("step", "image_count", "count"), 1),
}
_GUARDS = ("defined", "undefined", "default", "d")
# Real text may well have the part that made-up text lacks.
_DEPENDS_ON_THE_TEXT = ("has no element", "sequence was empty")


def fault_of(environment: jinja2.Environment, source: str, shipped: str, renders: bool) -> str | None:
    """`source` may use the values that the `shipped` template does. Its other names must be guarded."""
    known = sorted(meta.find_undeclared_variables(environment.parse(shipped)))
    tree = environment.parse(source)
    guarded = {
        one.node.name
        for one in tree.find_all((nodes.Test, nodes.Filter))
        if one.name in _GUARDS and isinstance(one.node, nodes.Name)
    }
    usable = f"This template can use: {', '.join(known) or 'no values'}."
    # Rendering alone would miss a name in a branch that is not taken.
    if unknown := meta.find_undeclared_variables(tree) - guarded - set(known):
        return f"{min(unknown)!r} is undefined. {usable}"
    try:
        if renders:
            environment.from_string(source).render({name: _VALUES.get(name, "text") for name in known})
    except (jinja2.TemplateError, TypeError) as error:
        return None if any(words in str(error) for words in _DEPENDS_ON_THE_TEXT) else f"{error}. {usable}"
    except (ArithmeticError, LookupError, ValueError):
        pass
    return None
