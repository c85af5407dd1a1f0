"""A thread's events, and what steps and models add to them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypeVar, overload

from . import _native
from ._types import from_unix_ms, read_as

T = TypeVar("T")

Outcome: TypeAlias = Literal["done", "already_done", "conflict", "refused", "rejected", "failed"]


@dataclass(frozen=True)
class ToolCall:
    """A model's call of a tool."""

    tool: str
    args: Any


@dataclass(frozen=True)
class ModelOutput:
    """What a model said. A plain step can return one too."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    data: Any = None
    """The typed answer, which `Thread.output` gives."""
    hidden: bool = False
    """No model reads this output, or the results of its calls."""
    input_tokens: int = 0
    output_tokens: int = 0

    @classmethod
    def call(cls, tool: str, /, **args: Any) -> ModelOutput:
        """An output that is one tool call."""
        return cls(calls=(ToolCall(tool, args),))

    @classmethod
    def _from_json(cls, output: Mapping[str, Any]) -> ModelOutput:
        return cls(
            text=output.get("text", ""),
            calls=tuple(ToolCall(call["tool"], call["args"]) for call in output.get("calls", ())),
            data=output.get("data"),
            hidden=output.get("hidden", False),
            input_tokens=output.get("usage", {}).get("input_tokens", 0),
            output_tokens=output.get("usage", {}).get("output_tokens", 0),
        )

    def _to_json(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "calls": [{"tool": call.tool, "args": call.args} for call in self.calls],
            "data": self.data,
            "hidden": self.hidden,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens},
        }


@dataclass(frozen=True)
class ToolOutput:
    """What a plain step records: `data` for later nodes, or an `error` that the model reads."""

    data: Any = None
    error: str | None = None


@dataclass(frozen=True)
class Handoff:
    """A plain step's last output: this agent takes over the turn, and gets the later ones."""

    agent: str


@dataclass(frozen=True)
class EffectResult:
    """How an effect was settled."""

    outcome: Outcome
    args: Any
    """The action's arguments. They are None if `intend` refused, or a person rejected it."""
    data: Any
    """What the service returned."""
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Event:
    """One entry of a trace."""

    seq: int
    kind: str
    """Such as "ModelOutput" or "EffectIntent"."""
    node: str | None
    time: datetime = field(repr=False)
    actor: str | None = field(repr=False)
    """The user who caused it. None is the runtime."""
    turn: int = field(repr=False)
    step: int = field(repr=False)
    body: dict[str, Any] = field(repr=False)
    """Its content in the stored format, which leaves out a field that has its default."""

    @classmethod
    def _from_json(cls, event: Mapping[str, Any]) -> Event:
        (body,) = event["body"].values()
        return cls(**{**event, "time": from_unix_ms(event["time"]), "body": body})


class Trace(Sequence[Event]):
    """A thread's events, oldest first. It prints as one line for each.

    Indexing and iterating see every turn. The other methods see only the latest, and convert only
    what they return.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _native.Trace) -> None:
        self._native = native

    def __len__(self) -> int:
        return self._native.len()

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return [self[seq] for seq in range(len(self))[index]]
        seq = index + len(self) if index < 0 else index
        event = self._native.event(seq) if 0 <= seq < len(self) else None
        if event is None:
            raise IndexError(f"the trace has {len(self)} events, and none at {index}")
        return Event._from_json(event)

    def __iter__(self) -> Iterator[Event]:
        return (self[seq] for seq in range(len(self)))

    def __str__(self) -> str:
        return str(self._native)

    def __repr__(self) -> str:
        return f"<Trace of {len(self)} events>"

    @property
    def turn(self) -> int:
        """The number of the latest turn, from 1."""
        return self._native.turn()

    @property
    def text(self) -> str | None:
        """The last text that is not hidden: what the user reads."""
        return self._native.text()

    @property
    def calls_tools(self) -> bool:
        """Whether the newest output is a model's, and calls a tool."""
        return self._native.calls_tools()

    @property
    def call_failed(self) -> bool:
        """Whether a call has ended in an error since the last model output."""
        return self._native.call_failed()

    @overload
    def input(self) -> Any: ...
    @overload
    def input(self, as_type: type[T]) -> T: ...
    def input(self, as_type: Any = None) -> Any:
        """The input that opened the turn."""
        return read_as(as_type, self._native.input())

    @overload
    def answer(self, node: str) -> Any: ...
    @overload
    def answer(self, node: str, as_type: type[T]) -> T | None: ...
    def answer(self, node: str, as_type: Any = None) -> Any:
        """The answer to the latest request of `node`. None if it is open, expired or dismissed."""
        return read_as(as_type, self._native.answer(node))

    @overload
    def data(self, node: str) -> list[Any]: ...
    @overload
    def data(self, node: str, as_type: type[T]) -> list[T]: ...
    def data(self, node: str, as_type: Any = None) -> list[Any]:
        """What the calls or steps at `node` returned, in order. Failed calls are left out."""
        return [read_as(as_type, data) for data in self._native.data(node) if data is not None]

    def effect(self, node: str) -> EffectResult | None:
        """The result of the latest effect at `node`."""
        result = self._native.effect(node)
        if result is None:
            return None
        args = result.get("action", {}).get("args")
        return EffectResult(result["outcome"], args, result.get("data"), result.get("reason"))

    def replies(self, node: str | None = None) -> list[ModelOutput]:
        """What models and plain steps said, oldest first: at `node`, or anywhere."""
        return [ModelOutput._from_json(reply) for reply in self._native.replies(node)]

    def events(self, node: str | None = None) -> list[Event]:
        """The turn's events, oldest first: those from `node`, or all."""
        return [Event._from_json(event) for event in self._native.events(node)]
