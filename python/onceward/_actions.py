"""Actions: single tool calls, and the interface that `Catalog` and `Client` share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias

from ._counts import Charge, Rejection, read_time
from ._errors import InvalidInput, UsageError

Duration: TypeAlias = str | float | timedelta
"""Text such as "250ms", "20s", "5m", "24h" or "7d", a number of seconds, or a `timedelta`."""

ActionState: TypeAlias = Literal[
    "running",
    "waiting",
    "pending",
    "in_doubt",
    "done",
    "already_done",
    "conflict",
    "rejected",
    "expired",
    "refused",
    "failed",
    "cancelled",
]

StepState: TypeAlias = Literal[
    "not_started",
    "running",
    "waiting",
    "pending",
    "in_doubt",
    "done",
    "already_done",
    "not_done",
    "undoing",
    "undone",
    "left",
]


@dataclass(frozen=True)
class User:
    """A person whom your program has authenticated. One id is one vote."""

    id: str
    roles: Sequence[str] = ()
    tenant: str = "default"

    def __post_init__(self) -> None:
        if isinstance(self.roles, str):
            raise UsageError(f"`roles` is a list: write roles=[{self.roles!r}]")
        object.__setattr__(self, "roles", tuple(self.roles))


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    kind: Literal["effect", "repeatable"]

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> ToolSpec:
        return cls(wire["name"], wire["description"], wire["parameters"], wire["kind"])


@dataclass(frozen=True, kw_only=True)
class Request:
    """A question to a person. `expects` is the JSON Schema of its answer."""

    id: str
    kind: Literal["approval", "question", "interrupt", "reconcile"]
    message: str
    value: Any
    expects: dict[str, Any] = field(repr=False)
    role: str | None = None
    quorum: int = 1
    reason: str | None = None
    expires_at: datetime | None = None
    budgets: Sequence[Charge] = ()
    """The action's budgets as they stood. The figures sum other owners' actions too."""
    rejection: Rejection | None = None
    """The latest rejection of the action's business key. Like `budgets`, it is for approvers."""
    lapsed: bool = False
    """The action was approved before, and was not sent within `valid_for`."""

    @classmethod
    def _read(cls, wire: Mapping[str, Any]) -> Request:
        expires_at = wire.get("expires_at")
        rejection = wire.get("rejection")
        return cls(
            id=wire["id"],
            kind=wire["kind"],
            message=wire["message"],
            value=wire["value"],
            expects=wire["expects"],
            role=wire.get("role"),
            quorum=wire["quorum"],
            reason=wire.get("reason"),
            expires_at=read_time(expires_at) if expires_at else None,
            budgets=tuple(Charge._read(charge) for charge in wire.get("budgets", ())),
            rejection=Rejection._read(rejection) if rejection else None,
            lapsed=wire.get("lapsed", False),
        )


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """A step of a sequence, and what has become of it."""

    tool: str
    state: StepState
    effect_id: str | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Action:
    """One tool call, as it stood when it was read. Its methods return a newer reading."""

    id: str
    thread_id: str = field(repr=False)
    tool: str
    args: dict[str, Any]
    scope: str | None = field(repr=False)
    metadata: dict[str, Any] = field(repr=False)
    note: str | None = field(repr=False)
    state: ActionState
    over: bool = field(repr=False)
    can_retry: bool = field(repr=False)
    """Whether `retry` would start it anew."""
    edits: dict[str, Any] = field(repr=False)
    """The arguments that an approver changed, with their new values."""
    repeat: bool = field(repr=False, compare=False)
    """From `submit`: it repeated an earlier submission, and recorded nothing."""
    ignored_metadata: bool = field(repr=False, compare=False)
    """That repeat had other metadata. If it is another action, give it another scope."""
    text: str
    """One or two sentences for a model to read."""
    data: Any
    """What the tool returned."""
    reason: str | None = field(repr=False)
    requests: tuple[Request, ...] = field(repr=False)
    """The open requests."""
    url: str | None = field(repr=False)
    """Its page in the console, where there is one."""
    _source: ActionSource = field(repr=False, compare=False)
    steps: tuple[StepRecord, ...] = field(default=(), repr=False)
    """A sequence's steps, once it has begun."""

    @classmethod
    def _read(cls, wire: Mapping[str, Any], source: ActionSource) -> Action:
        return cls(
            id=wire["id"],
            thread_id=wire["thread_id"],
            tool=wire["tool"],
            args=wire["args"],
            scope=wire["scope"],
            metadata=wire["metadata"],
            note=wire["note"],
            state=wire["state"],
            over=wire["over"],
            can_retry=wire["can_retry"],
            edits=wire["edits"],
            repeat=wire["repeat"],
            ignored_metadata=wire["ignored_metadata"],
            text=wire["text"],
            data=wire.get("data"),
            reason=wire.get("reason"),
            requests=tuple(Request._read(request) for request in wire["requests"]),
            url=wire.get("url"),
            _source=source,
            steps=tuple(
                StepRecord(tool=step["tool"], state=step["state"], effect_id=step["effect_id"])
                for step in wire.get("steps", ())
            ),
        )

    def wait(self, timeout: Duration | None = None) -> Action:
        """Waits until it is over. At the timeout, it returns the action as it stands."""
        return self._source.wait(self.id, timeout)

    async def wait_async(self, timeout: Duration | None = None) -> Action:
        """As `wait`."""
        return await self._source.wait_async(self.id, timeout)

    def refresh(self) -> Action:
        """Reads it again."""
        return self._source.action(self.id)

    async def arefresh(self) -> Action:
        """As `refresh`."""
        return await self._source.aaction(self.id)

    def cancel(self) -> Action:
        """Closes its requests and starts no new attempt. What was sent is not taken back."""
        return self._source.cancel(self.id)

    async def acancel(self) -> Action:
        """As `cancel`."""
        return await self._source.acancel(self.id)

    def retry(self) -> Action:
        """Starts it anew. Raises `Conflict` unless it certainly did not happen."""
        return self._source.retry(self.id)

    async def aretry(self) -> Action:
        """As `retry`."""
        return await self._source.aretry(self.id)


def id_of(record: object, kind: type[Action | Request]) -> str:
    if isinstance(record, kind):
        return record.id
    if not isinstance(record, str):
        given = type(record).__name__
        raise UsageError(f"give an onceward.{kind.__name__} or its `id`, and not a `{given}`")
    return record


def checked_name(tool: object) -> str:
    if not isinstance(tool, str):
        raise UsageError(
            f"{getattr(tool, '__name__', tool)!r} is no tool's name. Decorate a function with "
            "@onceward.effect or @onceward.repeatable, list it in `tools`, and submit its name"
        )
    return tool


@contextmanager
def advising_on(answer: object) -> Iterator[None]:
    """`True` is the likeliest wrong answer to an approval."""
    try:
        yield
    except InvalidInput as fault:
        if not isinstance(answer, bool):
            raise
        raise InvalidInput(f'{fault}. To an approval, answer {{"approved": {answer}}}') from None


class ActionSource(ABC):
    """Where actions run: a `Catalog` in this process, or a `Client` of a server."""

    @abstractmethod
    def tools(self) -> list[ToolSpec]:
        """The tools that can be submitted."""

    @abstractmethod
    async def atools(self) -> list[ToolSpec]:
        """As `tools`."""

    @abstractmethod
    def submit(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action:
        """Starts an action, or finds the one with the same tool, arguments and scope.

        It returns once the action is no longer `running`, or after `wait`. `scope` names a
        conversation, ticket or job. `metadata` is for keys and gates, and `note` for the approver.
        """

    @abstractmethod
    async def asubmit(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action:
        """As `submit`."""

    @abstractmethod
    def propose(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action | None:
        """As `submit`, but an action that needs no approval is not started: that gives `None`."""

    @abstractmethod
    async def apropose(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        note: str | None = None,
        wait: Duration = 30,
    ) -> Action | None:
        """As `propose`."""

    @abstractmethod
    def action(self, id: Action | str) -> Action:
        """Reads an action."""

    @abstractmethod
    async def aaction(self, id: Action | str) -> Action:
        """As `action`."""

    @abstractmethod
    def wait(self, id: Action | str, timeout: Duration | None = None) -> Action:
        """Waits until an action is over. At the timeout, it returns the action as it stands."""

    @abstractmethod
    async def wait_async(self, id: Action | str, timeout: Duration | None = None) -> Action:
        """As `wait`."""

    @abstractmethod
    def cancel(self, id: Action | str) -> Action:
        """Closes an action's requests and starts no new attempt."""

    @abstractmethod
    async def acancel(self, id: Action | str) -> Action:
        """As `cancel`."""

    @abstractmethod
    def retry(self, id: Action | str) -> Action:
        """Starts an action anew. Raises `Conflict` unless it certainly did not happen."""

    @abstractmethod
    async def aretry(self, id: Action | str) -> Action:
        """As `retry`."""

    @abstractmethod
    def answer(self, request_id: Request | str, value: Any, *, user: User | None = None) -> None:
        """Answers a request. An approval's answer is `{"approved": True}`."""

    @abstractmethod
    async def aanswer(
        self, request_id: Request | str, value: Any, *, user: User | None = None
    ) -> None:
        """As `answer`."""
