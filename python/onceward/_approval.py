"""Approval gates."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from . import _native
from ._actions import Duration
from ._bridge import Host, is_async, optional_span
from ._context import Intent, Turn
from ._errors import UsageError

_MAX_QUORUM = 100

ReadArgs: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Approval:
    """A gate: nothing runs until people approve the exact action."""

    role: str | None = None
    """Someone with this role approves, and never the thread's owner. With none, the owner does."""
    _: KW_ONLY
    when: Callable[[dict[str, Any]], bool | Awaitable[bool]] | None = None
    """The gate applies where this is true of the arguments. If it fails, nothing is sent.

    It also applies after a rejection of the action's key, and past a budget that asks.
    """
    quorum: int = 1
    """This many distinct people must approve. One rejection ends it."""
    message: str | None = None
    """The question that the approver reads above the action."""
    expires: Duration | None = None
    """With no decision after this long, the action is rejected."""
    editable: Sequence[str] = ()
    """The approver may change these arguments."""
    valid_for: Duration | None = None
    """If the first attempt has not begun this long after the approval, people are asked again."""

    def __post_init__(self) -> None:
        if self.role is not None and not (isinstance(self.role, str) and self.role):
            raise UsageError('`role` is one name, as in Approval(role="finance")')
        if not (isinstance(self.quorum, int) and 1 <= self.quorum <= _MAX_QUORUM):
            raise UsageError(f"a quorum is from 1 to {_MAX_QUORUM}")
        if self.quorum > 1 and self.role is None:
            raise UsageError("a quorum above 1 needs a `role`, since a thread has one owner")
        if isinstance(self.editable, str):
            raise UsageError(f"`editable` is a list: write editable=[{self.editable!r}]")
        if self.quorum > 1 and self.editable:
            raise UsageError("several approvers cannot edit: remove `editable` or `quorum`")
        if self.when is not None and not takes(self.when, 1):
            raise UsageError(
                '`when` is a function of one dict, as in when=lambda args: args["cents"] > 5000'
            )
        optional_span(self.expires, "expires")
        optional_span(self.valid_for, "valid_for")

    def _check_editable(self, arguments: Collection[str]) -> None:
        for name in self.editable:
            if name not in arguments:
                raise UsageError(
                    f"the gate lists `{name}` as editable, but the call has no such argument: "
                    f"choose from {list(arguments)}"
                )

    def _unconditional(self) -> _native.Approval:
        expires = optional_span(self.expires, "expires")
        valid_for = optional_span(self.valid_for, "valid_for")
        editable = list(self.editable)
        return _native.Approval(self.role, self.quorum, self.message, expires, valid_for, editable)

    def _build(self, host: Host, read: ReadArgs = dict) -> _native.Approval:
        """`read` turns the recorded arguments into what `when` gets."""
        gate, when = self._unconditional(), self.when
        if when is None:
            return gate

        def decide(intent: dict[str, Any]) -> Any:
            return when(read(intent["args"]))

        def checked(applies: object) -> bool:
            # A forgotten `return` must not open the gate.
            if not isinstance(applies, bool):
                raise UsageError(f"a gate's `when` returns True or False, not {applies!r}")
            return applies

        host.has_coroutines |= is_async(when)
        return gate.when(host.callback(decide, checked, name="a gate's `when`"))


ChooseApproval: TypeAlias = Callable[[Intent, Turn], Approval | Awaitable[Approval | None] | None]
"""Picks the gate for each action, or `None` for no gate. If it fails, nothing is sent."""


def check_gate(gate: Approval | ChooseApproval | None, arguments: Collection[str]) -> None:
    if isinstance(gate, Approval):
        gate._check_editable(arguments)
    elif gate is not None and (isinstance(gate, type) or not takes(gate, 2)):
        raise UsageError(
            '`approval` is onceward.Approval(role="…"), or a function of the intent and the turn '
            "that returns one or None"
        )


def build_gate(gate: Approval | ChooseApproval, host: Host, read: ReadArgs) -> _native.Approval:
    if isinstance(gate, Approval):
        return gate._build(host, read)

    def pick(intent: dict[str, Any], turn: _native.Turn) -> Any:
        return gate(Intent(**intent), Turn(turn))

    def build(chosen: object) -> _native.Approval | None:
        if chosen is None:
            return None
        if not isinstance(chosen, Approval) or chosen.when:
            raise UsageError("a gate's function returns None, or an Approval with no `when`")
        return chosen._unconditional()

    host.has_coroutines |= is_async(gate)
    return _native.Approval.chosen_by(host.callback(pick, build, name="a gate's function"))


def takes(function: Any, count: int) -> bool:
    """Whether it can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        # Some built-in functions have no signature.
        return True
    return True
