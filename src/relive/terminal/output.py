"""Results go to standard output; everything else goes to standard error."""

import json
from collections.abc import Mapping
from typing import Any

from rich.console import Console, RenderableType

# Markup is off so that brackets in a user's names and paths stay text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def emit(result: Mapping[str, Any], *summary: RenderableType, as_json: bool) -> None:
    """Print a verb's result: one JSON object for programs, or the summary for people."""
    if as_json:
        print(json.dumps(result))
        return
    stdout = Console(markup=False, emoji=False, highlight=False)
    for part in summary:
        stdout.print(part, soft_wrap=isinstance(part, str))
