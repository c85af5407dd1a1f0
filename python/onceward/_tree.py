"""A thread among others: its parent, its children, and inputs that come while it is busy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from ._errors import UsageError
from ._updates import State

OnBusy: TypeAlias = Literal["refuse", "cancel", "queue"]


@dataclass(frozen=True, kw_only=True)
class Parent:
    """What a child thread knows of the thread that started it."""

    thread_id: str
    root_id: str
    """The thread at the top of its tree."""
    background: bool
    """The child is a background action, and its parent does not wait for it."""


@dataclass(frozen=True, kw_only=True)
class ChildThread:
    """A child, as its parent last heard of it."""

    id: str
    name: str
    """Its agent. For a background action, its tool."""
    background: bool
    state: State
    """A background action counts as running until its outcome has come."""
    in_doubt: bool
    """Whether a sub-agent, or a thread below it, has an effect in doubt."""


def checked_on_busy(on_busy: OnBusy) -> OnBusy:
    if on_busy not in get_args(OnBusy):
        raise UsageError(f'`on_busy` is "refuse", "cancel" or "queue", not {on_busy!r}')
    return on_busy
