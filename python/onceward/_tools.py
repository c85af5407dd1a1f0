"""Tools: what a model or a caller can run. Each is repeatable, or an effect."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, ParamSpec, TypeVar, overload

from . import _native
from ._actions import Duration
from ._approval import Approval, ChooseApproval, build_gate, check_gate
from ._bridge import Host, is_async, span
from ._context import Attempt, Context
from ._errors import InvalidInput, Refused, UsageError
from ._schema import Parameters
from ._throttle import Rate, Throttle
from ._types import agent_name, schema_of

P = ParamSpec("P")
R = TypeVar("R")

_MAX_CACHED_TOOLS = 4096


class Tool(ABC, Generic[P, R]):
    """What `@repeatable` and `@effect` make of a function."""

    def __init__(
        self,
        function: Callable[P, R],
        given: type[Attempt | Context],
        name: str | None,
        description: str | None,
        approval: Approval | ChooseApproval | None,
    ) -> None:
        if isinstance(function, Tool):
            raise UsageError(f"`{function.name}` is a tool already: use one decorator")
        self._parameters = Parameters(function, given)
        self._approval = approval
        self._throttle = Throttle()
        self._is_background = False
        self.function = function
        """The function itself, with no protection. It is for tests."""
        self.name = name or self._parameters.signature.name
        self.description = self._parameters.description if description is None else description
        self.parameters = self._parameters.schema
        """The JSON Schema of a call's arguments."""
        self.__doc__ = function.__doc__
        with self._naming_faults():
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
                raise UsageError(
                    'models need a name of 1 to 64 letters, digits, `_` and `-`: give name="…"'
                )
            check_gate(approval, self._parameters.offered.names)

    def __repr__(self) -> str:
        return f"<onceward.{type(self).__name__} {self.name}>"

    @staticmethod
    def agent(name: str, description: str, *, input: Any = None) -> Tool[..., Any]:
        """The catalog's agent of this name, as a tool. Each call runs as a child thread.

        It takes a message. For an agent with a typed input, give that type or its JSON Schema as
        `input`: the call's arguments are then that input.
        """
        return AgentTool(agent_name(name), description, input)

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except UsageError as fault:
            raise UsageError(f"`{self.name}`: {fault}") from None

    def _build(self, host: Host) -> _native.Tool:
        tool = host.tools.get(self)
        if tool is None:
            host.has_coroutines |= is_async(self.function)
            tool = self._ungated(host).throttled(self._throttle)
            if self._is_background:
                tool = tool.background()
            if self._approval is not None:
                tool = tool.gated(build_gate(self._approval, host, self._parameters.all.read))
            # An agent that declares tools for each turn must not fill the memory.
            if len(host.tools) >= _MAX_CACHED_TOOLS:
                host.tools.clear()
            host.tools[self] = tool
        return tool

    @abstractmethod
    def _ungated(self, host: Host) -> _native.Tool: ...

    def _follow_ups(self, host: Host) -> list[_native.FollowUp]:
        return []


class AgentTool(Tool[[], None]):
    """A tool that stands for another agent."""

    def __init__(self, name: str, description: str, input: Any) -> None:
        def refuse() -> None:
            raise UsageError(f"`{name}` is an agent: start a thread of it")

        super().__init__(refuse, Context, name, description, None)
        schema = None if input is None else schema_of(input)
        if schema is not None and schema.get("type") != "object":
            raise UsageError(f"`{name}`: `input` is a type with fields, such as a Pydantic model")
        self._native = _native.Tool.agent(name, self.description, schema)
        self.parameters = self._native.parameters()

    def _ungated(self, host: Host) -> _native.Tool:
        return self._native


class Repeatable(Tool[P, R]):
    """A tool that is safe to run again. Calling it calls its function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None,
        description: str | None,
        approval: Approval | ChooseApproval | None,
        timeout: Duration,
        concurrency: int | None = None,
        rate: Rate | None = None,
    ) -> None:
        super().__init__(function, Context, name, description, approval)
        with self._naming_faults():
            self._timeout = span(timeout, "timeout")
            self._throttle = Throttle(concurrency, rate)
            if self._parameters.from_intend:
                raise UsageError("only an effect has `intend`: remove FromIntend")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._approval is not None:
            raise UsageError(
                f"`{self.name}` has a gate, which a direct call would skip. Run it with "
                f'`catalog.submit("{self.name}", {{…}})`; in a test, call `{self.name}.function(…)`'
            )
        return self.function(*args, **kwargs)

    def _ungated(self, host: Host) -> _native.Tool:
        run = host.callback(self._run, name=f"the tool `{self.name}`")
        return _native.Tool.repeatable(
            self.name, self.description, self.parameters, run, self._timeout
        )

    def _run(self, context: _native.Context) -> Any:
        try:
            values = self._parameters.all.read(context.args())
        except InvalidInput as fault:
            raise Refused(str(fault)) from None
        return self._parameters.signature.call(Context(context), values)


@overload
def repeatable(function: Callable[P, R], /) -> Repeatable[P, R]: ...


@overload
def repeatable(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval | ChooseApproval | None = None,
    timeout: Duration = "60s",
    concurrency: int | None = None,
    rate: Rate | None = None,
) -> Callable[[Callable[P, R]], Repeatable[P, R]]: ...


def repeatable(
    function: Callable[P, R] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: Approval | ChooseApproval | None = None,
    timeout: Duration = "60s",
    concurrency: int | None = None,
    rate: Rate | None = None,
) -> Any:
    """Declares a tool that is safe to run again, as it will be after a crash.

    Its schema comes from the type hints and the docstring. A parameter of type `Context` is filled
    by Onceward. An exception becomes an error that the model reads. `concurrency` and `rate` mean
    what they do for `@effect`.
    """

    def declare(function: Callable[P, R]) -> Repeatable[P, R]:
        return Repeatable(
            function,
            name=name,
            description=description,
            approval=approval,
            timeout=timeout,
            concurrency=concurrency,
            rate=rate,
        )

    return declare if function is None else declare(function)
