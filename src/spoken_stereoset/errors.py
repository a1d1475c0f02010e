"""Errors that the user can fix."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """An error in the user's input or set-up. The message names the place, problem and fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Return the error for an unknown name, which suggests the closest known name."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional library into an error that says how to install it."""
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the {extra!r} extra ({error.name or 'a library'} is missing). "
            f'In a clone of the project, run: pip install ".[{extra}]"'
        ) from error
