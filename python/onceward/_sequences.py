"""Sequences: several effects under one approval, which are undone if one does not happen."""

from __future__ import annotations

from collections import abc
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeAlias, TypedDict, TypeVar

from typing_extensions import Unpack

from . import _native
from ._actions import Duration
from ._approval import Approval, ChooseApproval
from ._bridge import Host
from ._budgets import Budget
from ._context import Context
from ._effects import Effect
from ._errors import UsageError

P = ParamSpec("P")
R = TypeVar("R")
Step: TypeAlias = Effect[..., Any] | tuple[Effect[..., Any], Mapping[str, str]]


class SequenceOptions(TypedDict, total=False):
    """The options of `@sequence`. They mean what they do for `@effect`."""

    key: str | None
    approval: Approval | ChooseApproval | None
    budget: Budget | abc.Sequence[Budget] | None
    audit: Mapping[str, str] | None
    timeout: Duration
    per_call: bool
    background: bool
    kind: str | None
    name: str | None
    description: str | None


class Sequence(Effect[P, R]):
    """An effect that sends nothing itself, but runs its steps. Its function is its `intend`."""

    _given = Context

    def __init__(
        self,
        function: Callable[P, R],
        steps: abc.Sequence[Step],
        **options: Unpack[SequenceOptions],
    ) -> None:
        for option in options:
            if option not in SequenceOptions.__annotations__:
                known = ", ".join(SequenceOptions.__annotations__)
                raise UsageError(f"a sequence has no option `{option}`: use {known}")
        super().__init__(function, **options)
        self._intend = self._parameters.signature
        with self._naming_faults():
            if self._parameters.from_intend:
                raise UsageError("its function is its `intend`: remove FromIntend")
            if not isinstance(steps, abc.Sequence):
                raise UsageError("`steps` is a list of effects")
            self._steps = [_read_step(step) for step in steps]

    def _check_new_part(self, part: str, earlier: object) -> None:
        if part != "follow_up":
            raise UsageError(f"`{self.name}` is a sequence: give `{part}` to its steps")
        super()._check_new_part(part, earlier)

    def _ungated(self, host: Host) -> _native.Tool:
        steps = []
        for effect, paths in self._steps:
            effect._refuse_follow_ups("a step")
            steps.append((effect._build(host), list(paths.items())))
        head, books = self._declare(host), self._build_books(host)
        return _native.Tool.sequence(
            self.name, self.description, self.parameters, head, steps, books
        )


def _read_step(step: object) -> tuple[Effect[..., Any], Mapping[str, str]]:
    effect, paths = step if isinstance(step, tuple) and len(step) == 2 else (step, {})
    has_paths = isinstance(paths, Mapping) and all(
        isinstance(text, str) for pair in paths.items() for text in pair
    )
    if not isinstance(effect, Effect) or not has_paths:
        raise UsageError(
            "a step is an effect, or one with paths for further arguments, "
            'as in (charge_card, {"booking": "results.book_flight.id"})'
        )
    return effect, paths


def sequence(
    *, steps: abc.Sequence[Step], **options: Unpack[SequenceOptions]
) -> Callable[[Callable[P, R]], Sequence[P, R]]:
    """Declares effects that run in order under one approval.

    If a step certainly did not happen, or the turn is cancelled, those before it are undone, last
    first. The function's parameters are the sequence's, and its body is an `intend`: it may be
    empty, raise `Refused`, or return an `Intent`.

    Args:
        steps: Each effect gets those of the sequence's arguments that it declares. In a pair, the
            second part gives it more, by paths into `args`, `facts`, `metadata` or `results.STEP`.
    """

    def declare(function: Callable[P, R]) -> Sequence[P, R]:
        return Sequence(function, steps, **options)

    return declare
