"""What your functions are given, and what `intend` returns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any, Literal, TypeVar, overload

from pydantic import TypeAdapter
from pydantic_core import to_json

from . import _native
from ._actions import Duration
from ._bridge import Paused, optional_span
from ._errors import UsageError
from ._models import Model
from ._trace import Trace

T = TypeVar("T")


@dataclass(frozen=True)
class Intent:
    """Exactly what an effect will do: what a person approves, and what every attempt sends."""

    args: Mapping[str, Any] = field(default_factory=dict)
    """The arguments. From `intend`, those that it adds to the call's or replaces."""
    key: str | None = None
    """The business key. From `intend`, it replaces the declared one."""
    facts: Any = None
    """What `intend` learned, for the approver to read."""
    payload: Any = None
    """What is sent, where that is more than the arguments. An approval covers it."""
    former_keys: Sequence[str] = ()
    """What `key` was in earlier versions of your program. While one is taken, nothing is sent."""


class Turn:
    """Whose thread this is, and what came with it."""

    def __init__(self, native: _native.Turn) -> None:
        self._native = native

    @property
    def thread_id(self) -> str:
        return self._native.thread_id

    @property
    def root_id(self) -> str:
        """The thread at the top of its tree: the conversation, which a sub-agent shares."""
        return self._native.root_id

    @property
    def started_at(self) -> datetime:
        """When the turn opened, by the database's clock."""
        return _time(self._native.started_at)

    @property
    def number(self) -> int:
        """The turn's number, from 1."""
        return self._native.number

    @property
    def owner(self) -> str:
        """The thread's owner, whoever approved or resumed it."""
        return self._native.owner

    @property
    def tenant(self) -> str:
        return self._native.tenant

    @property
    def metadata(self) -> dict[str, Any]:
        """What the caller attached. No model can change it."""
        return self._native.metadata

    @property
    def is_trial(self) -> bool:
        """Whether this is a test case or a replay, in which no tool runs."""
        return self._native.is_trial

    @property
    def resources(self) -> Any:
        """What the catalog's `resources` function made for this owner and tenant."""
        return self._native.resources

    @property
    def model(self) -> Model:
        """The model that the caller chose for the turn, or else the agent's first."""
        native = _native.turn_model(self._native)
        if native is None:
            raise UsageError("this agent lists no model: write @onceward.agent(models=[…])")
        return Model._of(native)

    def __repr__(self) -> str:
        return f"Turn(thread_id={self.thread_id!r}, number={self.number})"


class Attempt:
    """What an effect and its look-up know of the attempt."""

    def __init__(self, native: _native.Attempt) -> None:
        self._native = native

    @classmethod
    def for_test(cls, key: str = "test") -> Attempt:
        """A first attempt with this business key, for a test of `effect.function`."""
        return cls(_native.Attempt.for_test(key))

    @property
    def number(self) -> int:
        """Its number, from 1."""
        return self._native.number

    @property
    def idempotency_key(self) -> str:
        """A UUID for the service, the same in every attempt. A look-up searches for it."""
        return self._native.idempotency_key

    @property
    def key(self) -> str:
        """The business key."""
        return self._native.key

    @property
    def time_left(self) -> float:
        """Seconds until the deadline. Pass it to your HTTP client as its timeout."""
        return self._native.time_left

    @property
    def intent(self) -> Intent:
        """The recorded action."""
        return Intent(**self._native.intent)

    @property
    def pending(self) -> Any:
        """What an earlier attempt passed to `Pending`, or `None`."""
        return self._native.pending

    @property
    def turn(self) -> Turn:
        return Turn(self._native.turn)

    def __repr__(self) -> str:
        return f"Attempt(key={self.key!r}, number={self.number})"


class Context:
    """What a repeatable tool, a plain step or an `intend` knows of its thread."""

    def __init__(self, native: _native.Context) -> None:
        self._native = native

    @classmethod
    def for_test(cls) -> Context:
        """A context with no thread, for a test that calls a function. Its `interrupt` fails."""
        return cls(_native.Context.for_test())

    @property
    def turn(self) -> Turn:
        return Turn(self._native.turn)

    @property
    def trace(self) -> Trace:
        """The thread's events, as they were when this work began."""
        return Trace(_native.context_trace(self._native))

    def progress(self, message: str) -> None:
        """Tells listeners how the work is going. It is not recorded."""
        self._native.progress(message)

    def fact(self, name: str, reads: Sequence[str], fetch: Callable[[], Any]) -> Any:
        """Fetches JSON that an `intend` needs. In a test case or a replay, `fetch` is not called.

        The fact of this name answers then. `reads` names the call's arguments that it depends on.
        A replay finds it if the intent keeps it under that name: `facts={"order": order}`.
        """
        if self.turn.is_trial:
            return self._native.given_fact(name, reads)
        return fetch()

    async def afact(
        self, name: str, reads: Sequence[str], fetch: Callable[[], Awaitable[Any]]
    ) -> Any:
        """As `fact`."""
        if self.turn.is_trial:
            return self._native.given_fact(name, reads)
        return await fetch()

    def edited(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """Applies any approver's edits. The `intend` of a graph's effect needs it, not a tool's."""
        return self._native.edited(dict(args))

    @overload
    def interrupt(
        self,
        message: str,
        *,
        expects: type[T],
        value: Any = None,
        reason: str | None = None,
        role: str | None = None,
        quorum: int = 1,
        expires: Duration | None = None,
    ) -> T | None: ...

    @overload
    def interrupt(
        self,
        message: str,
        *,
        expects: Any = ...,
        value: Any = None,
        reason: str | None = None,
        role: str | None = None,
        quorum: int = 1,
        expires: Duration | None = None,
    ) -> Any: ...

    def interrupt(
        self,
        message: str,
        *,
        expects: Any = Any,
        value: Any = None,
        reason: str | None = None,
        role: str | None = None,
        quorum: int = 1,
        expires: Duration | None = None,
    ) -> Any:
        """Asks a person, and stops here: the thread waits and holds nothing.

        After the answer the function runs again from the top, and this call returns the answer, or
        `None` if the request expired or was dismissed. So all before it must be safe to repeat. If
        `value` differs on that run, the person is asked again. It never blocks, so async functions
        call it without `await`.

        `expects` is the answer's type or JSON Schema. With no `role`, the thread's owner answers.
        """
        adapter = None if isinstance(expects, dict) else _adapter(expects)
        question = _native.question(
            message,
            value=value,
            expects=adapter.json_schema() if adapter else expects,
            reason=reason,
            role=role,
            quorum=quorum,
            expires=optional_span(expires, "expires"),
        )
        answers = self._native.interrupt(question)
        if answers is None:
            raise Paused
        if not answers:
            return None
        return adapter.validate_json(to_json(answers[0])) if adapter else answers[0]


@lru_cache(maxsize=256)
def _adapter(expects: Any) -> TypeAdapter[Any]:
    return TypeAdapter(expects)


@dataclass(frozen=True)
class Done:
    """An effect that is done, as its follow-up sees it."""

    intent: Intent
    data: Any
    """What the effect returned. It is `None` if a person settled the effect and gave nothing."""
    turn: Turn

    @property
    def args(self) -> Mapping[str, Any]:
        """What was sent, with any approver's edits."""
        return self.intent.args


@dataclass(frozen=True)
class PastAttempt:
    """An attempt of an effect in doubt. `end` is `None` if its process died."""

    number: int
    time: datetime
    deadline: datetime
    end: Literal["done", "refused", "not_taken", "pending", "unknown"] | None
    message: str


@dataclass(frozen=True)
class PastLookUp:
    """A look-up that settled nothing."""

    time: datetime
    finding: Literal["pending", "absent", "unknown"]
    message: str


@dataclass(frozen=True)
class Doubt:
    """The evidence about an effect in doubt, oldest first. All times are the database's."""

    intent: Intent
    now: datetime
    attempts: tuple[PastAttempt, ...]
    look_ups: tuple[PastLookUp, ...]

    @classmethod
    def _read(cls, evidence: Mapping[str, Any]) -> Doubt:
        return cls(
            intent=Intent(**evidence["intent"]),
            now=_time(evidence["now"]),
            attempts=tuple(PastAttempt(**_with_times(each)) for each in evidence["attempts"]),
            look_ups=tuple(PastLookUp(**_with_times(each)) for each in evidence["look_ups"]),
        )


def _time(unix_ms: int) -> datetime:
    return datetime.fromtimestamp(unix_ms / 1000, timezone.utc)


def _with_times(fields: Mapping[str, Any]) -> dict[str, Any]:
    times = {name: _time(fields[name]) for name in ("time", "deadline") if name in fields}
    return {**fields, **times}
