"""How transformers is to parse a family's replies."""

import copy
from typing import Any


def response_template(tokenizer: Any) -> dict[str, Any] | None:
    """The model's own, or else the one that TRL keeps for its chat template."""
    if own := getattr(tokenizer, "response_template", None):
        return own
    from trl.chat_template_utils import add_response_schema

    try:
        return add_response_schema(copy.copy(tokenizer)).response_template
    except ValueError:
        return None
