"""What the frameworks' adapters share: a model's call becomes an action, and its outcome text.

An adapter keeps no state that decides anything. Each time a framework runs a call, the adapter
submits it again, and Onceward finds the action by its tool, arguments and scope.
"""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

from ._actions import Action, ActionSource, Duration, ToolSpec
from ._bridge import seconds
from ._errors import Conflict, InvalidInput, Unavailable, UsageError

logger = logging.getLogger("onceward.adapter")

Context = TypeVar("Context")
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

Scope: TypeAlias = str | Callable[[Context], str | None] | None
Metadata: TypeAlias = Mapping[str, Any] | Callable[[Context], Mapping[str, Any] | None] | None

MARK = "onceward"
"""The key under which a framework's pause holds `Outcome.summary`."""

NOT_STARTED = "This call was not made, because the user wrote again first."

_UNREACHABLE = (
    "It is not known yet whether this action has started, and it may be done. Do not try it "
    "another way. Calling this tool again with the same arguments is safe."
)
_LONGEST_SCOPE = 512
# A repeatable tool runs afresh on each resume, so pausing for a slow one would never end.
_WAIT_FOR_REPEATABLE = 600.0


@contextmanager
def needs(extra: str, *packages: str) -> Iterator[None]:
    """Names the extra to install, if one of these packages is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in packages:
            raise
        raise ModuleNotFoundError(
            f"this adapter needs `{package}`: run pip install 'onceward[{extra}]'", name=package
        ) from None


def in_thread(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, Coroutine[Any, Any, _Result]]:
    """The async form of a function that makes only a few short calls."""

    async def twin(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        return await asyncio.to_thread(function, *args, **kwargs)

    twin.__doc__ = f"As `{function.__name__}`."
    return twin


@dataclass(frozen=True)
class Outcome:
    """How a model's call stands."""

    text: str
    """What the model reads."""
    is_open: bool
    action: Action | None = None
    """None if the arguments were bad, or Onceward was out of reach."""

    @classmethod
    def of(cls, action: Action) -> Outcome:
        text = action.text
        if action.data is not None:
            text += "\n" + json.dumps(action.data, ensure_ascii=False)
        return cls(text, is_open=not action.over, action=action)

    @classmethod
    def of_error(cls, tool: str, error: InvalidInput | Unavailable) -> Outcome:
        if isinstance(error, InvalidInput):
            return cls(f"Nothing was done, because the call is not valid: {error}", is_open=False)
        logger.warning("cannot submit `%s`: %s", tool, error)
        return cls(_UNREACHABLE, is_open=True)

    def summary(self) -> dict[str, Any]:
        """The action as plain JSON, which a framework can save with its own state."""
        if self.action is None:
            return {"id": None, "state": None, "text": self.text, "url": None}
        action = self.action
        return {"id": action.id, "state": action.state, "text": action.text, "url": action.url}


@dataclass(frozen=True)
class Options(Generic[Context]):
    """The arguments of an adapter's `tools`. `Context` is what the framework tells a call."""

    source: ActionSource
    scope: Scope[Context]
    metadata: Metadata[Context]
    wait: Duration
    on_open: Callable[[Action], object] | None

    def relays(self, only: Iterable[str] | None) -> list[Relay[Context]]:
        if not isinstance(self.source, ActionSource):
            given = type(self.source).__name__
            raise UsageError(f"`tools` takes an onceward.Catalog or onceward.Client, not a {given}")
        if isinstance(only, str):
            raise UsageError(f"`only` is a list: write only=[{only!r}]")
        if not callable(self.scope):
            _check_scope(self.scope)

        specs = {spec.name: spec for spec in self.source.tools()}
        names = list(specs if only is None else dict.fromkeys(only))
        for name in names:
            if name not in specs:
                raise UsageError(f"there is no tool `{name}`. The tools are: {', '.join(specs)}")
        return [Relay(specs[name], self) for name in names]


class Relay(Generic[Context]):
    """Passes the calls of one tool to Onceward."""

    def __init__(self, spec: ToolSpec, options: Options[Context]) -> None:
        self.spec = spec
        self.options = options
        self._wait = seconds(options.wait, "wait")
        if spec.kind == "repeatable":
            self._wait = max(self._wait, _WAIT_FOR_REPEATABLE)

    def __deepcopy__(self, memo: object) -> Relay[Context]:
        # Frameworks copy their tools, and a copy must reach the same store or server.
        return self

    def submit(self, args: Mapping[str, Any], context: Context) -> Outcome:
        options = self._call_options(context)
        try:
            action = self.options.source.submit(self.spec.name, args, **options)
        except (InvalidInput, Unavailable) as error:
            return Outcome.of_error(self.spec.name, error)
        return Outcome.of(action)

    async def asubmit(self, args: Mapping[str, Any], context: Context) -> Outcome:
        options = self._call_options(context)
        try:
            action = await self.options.source.asubmit(self.spec.name, args, **options)
        except (InvalidInput, Unavailable) as error:
            return Outcome.of_error(self.spec.name, error)
        return Outcome.of(action)

    def find(self, args: Mapping[str, Any], context: Context) -> Action | None:
        """The action of a call. It may open a request, but starts nothing without a person."""
        options = self._call_options(context)
        try:
            return self.options.source.propose(self.spec.name, args, **options)
        except InvalidInput:
            return None

    async def afind(self, args: Mapping[str, Any], context: Context) -> Action | None:
        options = self._call_options(context)
        try:
            return await self.options.source.apropose(self.spec.name, args, **options)
        except InvalidInput:
            return None

    def announce(self, outcome: Outcome) -> None:
        """Tells the host of an action that is not over."""
        if self.options.on_open is None or outcome.action is None or not outcome.is_open:
            return
        try:
            self.options.on_open(outcome.action)
        except Exception:
            # The framework would tell the model that the tool failed, while the action goes on.
            logger.exception("`on_open` failed for the action %s", outcome.action.id)

    def _call_options(self, context: Context) -> dict[str, Any]:
        scope = self.options.scope
        if callable(scope):
            scope = scope(context)
            _check_scope(scope)
        metadata = self.options.metadata
        if callable(metadata):
            metadata = metadata(context)
        return {"scope": scope, "metadata": metadata, "wait": self._wait}


def _check_scope(scope: object) -> None:
    """A bad scope is the host's to mend, so it must not reach the model as a bad call."""
    if scope is None:
        return
    if not isinstance(scope, str):
        raise UsageError(f"a scope is text, not a {type(scope).__name__}")
    size = len(scope.encode(errors="replace"))
    has_controls = any(c < " " or "\x7f" <= c <= "\x9f" for c in scope)
    if not 1 <= size <= _LONGEST_SCOPE or has_controls:
        raise UsageError(f"a scope has 1 to {_LONGEST_SCOPE} bytes and no control characters")


def read_summaries(source: ActionSource, holders: Iterable[Any]) -> list[Action]:
    """The actions that a framework's pauses name, each once. Other pauses are passed over."""
    ids = dict.fromkeys(action_id(holder) for holder in holders)
    return [source.action(id) for id in ids if id is not None]


def is_marked(holder: Any) -> bool:
    return isinstance(holder, Mapping) and MARK in holder


def action_id(holder: Any) -> str | None:
    return holder[MARK]["id"] if is_marked(holder) else None


def withdrawal(action: Action) -> str:
    """What the model reads of a withdrawn action. In a history, it marks the action as such."""
    return (
        f"The action {action.id} did not happen: the user wrote again while it waited for "
        "approval, so it was withdrawn. If the user still wants it, call the tool again."
    )


def withdraw_action(action: Action) -> str:
    """Cancels an action if it waits for a person, and gives what the model should read."""
    if action.state != "waiting":
        return Outcome.of(action).text
    action = action.cancel()
    # An approval may have come first.
    if action.state != "cancelled":
        return Outcome.of(action).text
    return withdrawal(action)


def is_withdrawn(action: Action, tool_results: Iterable[object]) -> bool:
    """Whether a new call may ask for this action again. One that staff cancelled stays so."""
    return action.state == "cancelled" and withdrawal(action) in tool_results


def ask_again(action: Action) -> None:
    # A conflict means that another run of this call has asked already.
    with suppress(Conflict):
        action.retry()
