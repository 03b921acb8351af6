"""What users are told when their input cannot be used."""

import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the fix, and the command line prints it alone."""


class CalibrationWarning(UserWarning):
    """The data could not determine part of the result, or casts doubt on it."""


def warn(message: str) -> None:
    warnings.warn(message, CalibrationWarning, stacklevel=3)


@contextmanager
def collected_warnings(early: bool = False) -> Iterator[list[str]]:
    """Gathers our warnings, for a report to show. The list is filled when the block ends.

    If `early`, they are raised then as well, so that nobody waits for a long run to read them.
    """
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CalibrationWarning)
        yield messages
    messages += dict.fromkeys(str(each.message) for each in caught if each.category is CalibrationWarning)
    for each in caught if early else ():
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


def listed(values: Iterable[object], most: int = 12) -> str:
    """The first few values, quoted, for a message."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {argument} {value!r}. {suggestion(str(value), choices)}")


def suggestion(typed: str, choices: Collection[str]) -> str:
    close = get_close_matches(typed.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listed(choices, 30)}."


@contextmanager
def explained(what: str, fix: str, also: tuple[type[Exception], ...] = (), cause: bool = True) -> Iterator[None]:
    """Turn a library's refusal of a user's input into an InputError, which quotes its `cause`.

    A refusal is an exception of the library's own, an OSError, a ValueError, or one of those `also`. Any
    other of Python's is a bug, and keeps its traceback.
    """
    try:
        yield
    except Exception as error:
        refusal = type(error).__module__ != "builtins" or isinstance(error, (OSError, ValueError, EOFError, *also))
        if isinstance(error, InputError) or not refusal:
            raise
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise InputError(f"{what}: {reason[:300].rstrip('.')}. {fix}" if cause else f"{what}. {fix}") from error


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal or break a figure."""
    return "".join(repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)
