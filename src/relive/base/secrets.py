"""Masking what may be a credential in an environment's arguments, for files that are shared.

No list of names finds every secret, so a value is shown only if it looks harmless too: a flag, an
ordinary number, one or two plain words, or the path of a data file.
"""

import re
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

_SENSITIVE = re.compile(
    r"key|token|secret|pass|pw|auth|cred|login|user|account|cookie|session|bearer|sign|private"
    r"|licen[cs]e|salt|cert|header|(?<![a-z])(pin|otp|dsn|jwt|sas|code)(?![a-z])",
    re.IGNORECASE,
)
_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,5}|[A-Za-z]?\d{1,2}|\d{1,4}(?:x\d{1,4})*)"
_PLAIN = re.compile(
    rf"(?:{_WORD}(?:[-_ .]{_WORD})?(?:-v\d+|:\d{{1,3}})?)?|\d{{4}}-\d\d-\d\d"
    rf"|(?:[A-Z]:)?[./\\]*(?:{_WORD}[-_ ./\\]){{1,12}}"
    r"(?:csv|tsv|txt|json|toml|ya?ml|xml|xlsx|np[yz]|h5|parquet|urdf|sumocfg|vrp|tsp|sm|ssc|osu)"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,39}\d{0,3}|\d{1,4}")
_MOST_DIGITS, _MOST_SENSITIVE_DIGITS = 6, 3


def masked(arguments: Mapping[str, Any], hidden: list[Any] | None = None) -> dict[str, Any]:
    """A copy in which each value that may be secret, at any depth, is text such as `<hidden 1>`.

    The number is the value's place in `hidden`, which is extended. Calls that share that list give
    equal values equal numbers. A hash would do so too, but a weak password can be found from it.
    """
    known = [] if hidden is None else hidden

    def hide(value: Any) -> str:
        if repr(value) not in known:
            known.append(repr(value))
        return f"<hidden {known.index(repr(value)) + 1}>"

    def shown(value: Any, sensitive: bool) -> Any:
        if isinstance(value, Mapping) and all(_NAME.fullmatch(str(key)) for key in value):
            return {k: shown(v, sensitive or _is_sensitive(k)) for k, v in value.items()}
        if isinstance(value, list | tuple) and not _has_text(value):
            return [shown(part, sensitive) for part in value]
        return value if _is_harmless(value, sensitive) else hide(value)

    return {name: shown(value, _is_sensitive(name)) for name, value in arguments.items()}


def _is_sensitive(text: object) -> bool:
    return bool(_SENSITIVE.search(str(text)))


def _has_text(values: list[Any] | tuple[Any, ...]) -> bool:
    """Such a list is judged whole, since one part may name the next, as in a command line."""
    return any(isinstance(value, str) for value in values)


def _is_harmless(value: Any, sensitive: bool) -> bool:
    if value is None or isinstance(value, bool):
        return True
    if isinstance(value, Integral):
        digits = str(abs(int(value)))
        if sensitive:
            return len(digits) <= _MOST_SENSITIVE_DIGITS
        return len(digits.rstrip("0")) <= _MOST_DIGITS
    if isinstance(value, list | tuple):
        return all(_is_harmless(part, sensitive) for part in value)
    if isinstance(value, str):
        return not sensitive and not _is_sensitive(value) and bool(_PLAIN.fullmatch(value))
    return isinstance(value, Real)
