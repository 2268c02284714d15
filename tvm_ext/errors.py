"""The one exception that users are meant to read."""

import difflib
from collections.abc import Iterable


class TvmExtError(Exception):
    """A problem with the user's input or setup. The message names the cause and the fix."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to a misspelt one."""
    choices = sorted(valid)
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    more = ", ..." if len(choices) > 20 else ""
    return f"Choose from: {', '.join(choices[:20])}{more}."
