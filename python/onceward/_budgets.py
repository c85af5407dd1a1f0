"""Budgets, and the values that a receipt keeps."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

from . import _native
from ._approval import ReadArgs, takes
from ._bridge import Host, is_async
from ._context import Intent, Turn
from ._errors import UsageError
from ._schema import name_of

_MAX_AMOUNT = 2**53 - 1

Formula: TypeAlias = int | str | Callable[[dict[str, Any]], Any] | Callable[[Intent, Turn], Any]
"""A number, a path such as "args.cents", or a function of the arguments or of intent and turn."""


@dataclass(frozen=True)
class Budget:
    """A limit on a sum, across threads, tools and processes. Effects with one name share the count.

    A path starts with `args`, `facts`, `metadata`, `key` or `owner`.
    """

    name: str
    _: KW_ONLY
    limit: Formula
    amount: Formula = 1
    """What an action takes. Anything but a whole number, 0 or more, refuses the action."""
    per: Formula | None = None
    """Keeps one count for each value, as with per="args.order_id"."""
    period: Literal["hour", "day", "week", "month"] | None = None
    time_zone: str = "UTC"
    over: Literal["refuse", "ask"] = "refuse"
    """Past the limit an action is refused, or a person with the gate's role decides."""

    def __post_init__(self) -> None:
        for option in ("name", "time_zone", "over"):
            if not isinstance(getattr(self, option), str):
                raise UsageError(f"a budget's `{option}` is text")
        if not isinstance(self.period, str | None):
            raise UsageError('a budget\'s `period` is "hour", "day", "week" or "month"')
        if isinstance(self.per, int):
            raise UsageError('`per` names a value of the action, as in per="args.order_id"')
        for option, formula in self._formulas().items():
            if not _is_formula(formula):
                raise UsageError(
                    f"`{option}` of the budget `{self.name}` is a whole number from 0 to "
                    f'{_MAX_AMOUNT}, a path such as "args.cents", or a function of the arguments'
                )

    def _formulas(self) -> dict[str, Formula]:
        formulas = {"limit": self.limit, "amount": self.amount}
        return formulas if self.per is None else {**formulas, "per": self.per}

    def _declare(self, build: Callable[[Formula], object]) -> dict[str, Any]:
        built = {option: build(formula) for option, formula in self._formulas().items()}
        return {**vars(self), **built}


def _is_formula(formula: object) -> bool:
    if callable(formula):
        return takes(formula, 1) or takes(formula, 2)
    return isinstance(formula, str) or (type(formula) is int and 0 <= formula <= _MAX_AMOUNT)


class Books:
    """An effect's budgets and audit values."""

    def __init__(
        self,
        budget: Budget | Sequence[Budget] | None,
        audit: Mapping[str, str] | None,
        reference: str | None,
    ) -> None:
        budgets = [budget] if isinstance(budget, Budget) else budget or []
        if not isinstance(budgets, Sequence) or not all(isinstance(b, Budget) for b in budgets):
            raise UsageError('`budget` is onceward.Budget("name", limit=…), or a list of them')
        audit = audit or {}
        if not isinstance(audit, Mapping) or not all(
            isinstance(text, str) for pair in audit.items() for text in pair
        ):
            raise UsageError('`audit` maps names to paths, as in audit={"refund": "result.id"}')
        self._budgets = list(budgets)
        self._audit = list(audit.items())
        if reference is not None:
            if not isinstance(reference, str):
                raise UsageError('`reference` is a path, as in reference="result.id"')
            self._audit.append(("reference", reference))

    def check(self, arguments: Collection[str], has_gate: bool) -> None:
        paths: list[Formula] = [path for _, path in self._audit]
        for budget in self._budgets:
            paths.extend(budget._formulas().values())
        for path in paths:
            named = re.match(r"args\.([\w-]+)", path) if isinstance(path, str) else None
            if named and named[1] not in arguments:
                raise UsageError(f"`{path}` names no argument: choose from {list(arguments)}")
        self._native(lambda formula: 0 if callable(formula) else formula).check(has_gate)

    def build(self, host: Host, read: ReadArgs) -> _native.Books:
        """`read` turns the recorded arguments into what a function of them gets."""

        def build_formula(formula: Formula) -> object:
            if not callable(formula):
                return formula
            host.has_coroutines |= is_async(formula)
            call = _of_intent(formula, read)
            return f"{name_of(formula)}(…)", host.callback(call, name="a budget's function")

        return self._native(build_formula)

    def _native(self, build: Callable[[Formula], object]) -> _native.Books:
        return _native.Books([budget._declare(build) for budget in self._budgets], self._audit)


def _of_intent(
    function: Callable[..., Any], read: ReadArgs
) -> Callable[[dict[str, Any], _native.Turn], Any]:
    if takes(function, 1):
        return lambda intent, _: function(read(intent["args"]))
    return lambda intent, turn: function(Intent(**intent), Turn(turn))
