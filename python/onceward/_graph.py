"""Graphs: the nodes of a turn, their steps, and the ways between them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, TypeAlias

from pydantic import BaseModel

from . import _native
from ._actions import Duration
from ._approval import build_gate, takes
from ._bridge import Host, is_async, optional_span, span
from ._context import Context
from ._effects import Effect
from ._engine import checked_tools
from ._errors import UsageError
from ._models import Model, Prompt, as_model
from ._schema import name_of
from ._tools import Tool
from ._trace import Handoff, ModelOutput, ToolOutput, Trace
from ._tree import OnBusy, checked_on_busy
from ._types import agent_name, json_type, limit, positive, schema_of
from ._values import without_secrets

Output: TypeAlias = str | ModelOutput | ToolOutput | Handoff
Outputs: TypeAlias = Output | Sequence[Output] | None
PlainStep: TypeAlias = Callable[[Context], Outputs | Awaitable[Outputs]]
Router: TypeAlias = Callable[[Trace], str | Awaitable[str | None] | None]

_MAX_BRANCHES = 1000


class Step(ABC):
    """What a node does."""

    @abstractmethod
    def _build(self, host: Host, node: str) -> _native.Step: ...


class _Plain(Step):
    def __init__(self, function: PlainStep) -> None:
        self._function = function

    def _build(self, host: Host, node: str) -> _native.Step:
        function = self._function
        host.has_coroutines |= is_async(function)
        run = host.callback(
            lambda context: function(Context(context)), _events_of, name=f"the step `{node}`"
        )
        return _native.Step.plain(run)


def _events_of(outputs: object) -> list[dict[str, Any]]:
    if outputs is None:
        return []
    if isinstance(outputs, list | tuple):
        return [_event_of(output) for output in outputs]
    return [_event_of(outputs)]


def _event_of(output: object) -> dict[str, Any]:
    if isinstance(output, str):
        return {"model_output": {"text": output}}
    if isinstance(output, ModelOutput):
        return {"model_output": output._to_json()}
    if isinstance(output, ToolOutput):
        return {"tool_output": {"data": output.data, "error": output.error}}
    if isinstance(output, Handoff):
        return {"handoff": {"agent": agent_name(output.agent)}}
    raise UsageError(
        f"a step cannot return a {type(output).__name__}: return text, None, or "
        "onceward.ToolOutput(data=…) for a value that later nodes read"
    )


class ModelStep(Step):
    """Calls a model, and records its reply. A `ToolStep` runs the calls that it makes.

    Args:
        model: A `Model`, or a name such as "openai:gpt-4o-mini".
        system: The system prompt.
        prompt: A prompt file in place of `system`, with `variables` for its values.
        tools: The tools on offer.
        output: Asks for JSON of this type or schema. A later step has to check the reply.
        max_history_tokens: Leaves out the oldest messages past about this many tokens.
        max_output_tokens: Limits each reply.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        system: str | None = None,
        prompt: Prompt | None = None,
        variables: Mapping[str, Any] | None = None,
        tools: Iterable[Tool[..., Any]] = (),
        output: Any = None,
        max_history_tokens: int | None = None,
        max_output_tokens: int | None = None,
    ) -> None:
        check_prompt(system, prompt, variables)
        self._model = as_model(model)
        self._system = system or ""
        self._prompt = prompt
        self._variables = dict(variables or {})
        self._tools = checked_tools(tools)
        self._output = None if output is None else schema_of(output)
        self._max_history_tokens = limit(max_history_tokens, "max_history_tokens")
        self._max_output_tokens = limit(max_output_tokens, "max_output_tokens")

    def _build(self, host: Host, node: str) -> _native.Step:
        model = self._model._build(host)
        messages = _native.Messages(
            self._system,
            [tool._build(host) for tool in self._tools],
            self._output,
            self._max_history_tokens,
            self._max_output_tokens,
        )
        if self._prompt is not None:
            messages = messages.prompt(self._prompt._native, model, self._variables)
        return _native.Step.model(model, messages)


def check_prompt(
    system: object, prompt: Prompt | None, variables: object, *, has_facts: bool = False
) -> None:
    if not isinstance(system, str | None) or not isinstance(prompt, Prompt | None):
        raise UsageError('write system="…" for text, or prompt=onceward.Prompt(path) for a file')
    if system is not None and prompt is not None:
        raise UsageError("`system` and `prompt` both set the system prompt: keep one")
    if prompt is None and variables is not None:
        raise UsageError("`variables` are for a prompt file: add prompt=onceward.Prompt(path, […])")
    declared = [] if prompt is None else prompt.variables
    needed = [name for name in declared if not (has_facts and name == "facts")]
    if needed and variables is None:
        raise UsageError(f"the prompt declares {needed}: give `variables`")


class ToolStep(Step):
    """Runs the latest reply's calls, `concurrency` at once, and records each result."""

    def __init__(self, tools: Iterable[Tool[..., Any]], *, concurrency: int = 8) -> None:
        self._tools = checked_tools(tools)
        self._concurrency = positive(concurrency, "concurrency")

    def _build(self, host: Host, node: str) -> _native.Step:
        for tool in self._tools:
            _refuse_follow_ups(tool, host)
        return _native.Step.tools([tool._build(host) for tool in self._tools], self._concurrency)


def _refuse_follow_ups(tool: Tool[..., Any], host: Host) -> None:
    if tool._follow_ups(host):
        raise UsageError(
            f"`{tool.name}` has a follow-up, which a graph would not run: use a ReactAgent, "
            "or make the follow-up a node of its own"
        )


class ParallelStep(Step):
    """Runs up to 1,000 branches at once, each as a child thread of one of the catalog's agents.

    It ends when all have. Later nodes read their answers with `trace.data(node)`, in the order of
    the branches. Its methods add to it and return it, so they can be chained.
    """

    def __init__(self) -> None:
        self._branches: list[tuple[str, Callable[[Trace], Any], Callable[[Any], list[Any]]]] = []

    def branch(self, agent: str, input: Callable[[Trace], Any]) -> ParallelStep:
        """Adds a branch that runs this agent on one input, which comes from the trace."""
        self._branches.append((agent_name(agent), _of_trace(input, "`input`"), _one_input))
        return self

    def each(
        self, agent: str, inputs: Callable[[Trace], Iterable[Any] | Awaitable[Iterable[Any]]]
    ) -> ParallelStep:
        """Adds a branch of this agent for each input."""
        self._branches.append((agent_name(agent), _of_trace(inputs, "`inputs`"), _all_inputs))
        return self

    def _build(self, host: Host, node: str) -> _native.Step:
        branches = [
            (agent, _trace_callback(host, inputs, as_list, f"the branches of `{node}`"))
            for agent, inputs, as_list in self._branches
        ]
        return _native.Step.parallel(branches)


def _one_input(input: object) -> list[Any]:
    return [input]


def _all_inputs(inputs: object) -> list[Any]:
    if isinstance(inputs, str | bytes | Mapping | BaseModel) or not isinstance(inputs, Iterable):
        kind = type(inputs).__name__
        raise UsageError(f"`each` needs a list of inputs, not a {kind}: for one, use `branch`")
    # One too many is enough for the runtime to refuse them, also of an endless generator.
    return list(islice(inputs, _MAX_BRANCHES + 1))


class RequestStep(Step):
    """Asks a person, and waits. Later nodes read the answer with `trace.answer(node)`.

    Args:
        message: The question.
        expects: The answer's type or JSON Schema.
        showing: Gives the value that the person sees, from the trace.
        role: Only this role answers, and never the thread's owner. With none, the owner does.
        quorum: This many distinct people of the role must agree.
        expires: With no decision after this long, the request expires and the turn goes on.
        reason: A word that tells a client which form to show. For a yes or no it is "approval".
    """

    def __init__(
        self,
        message: str = "Approve?",
        *,
        expects: Any = bool,
        showing: Callable[[Trace], Any] | None = None,
        role: str | None = None,
        quorum: int = 1,
        expires: Duration | None = None,
        reason: str | None = None,
    ) -> None:
        self._showing = None if showing is None else _of_trace(showing, "`showing`")
        self._question = _native.question(
            message,
            expects=schema_of(expects),
            reason=reason or ("approval" if expects is bool else None),
            role=role,
            quorum=positive(quorum, "quorum"),
            expires=optional_span(expires, "expires"),
        )

    def _build(self, host: Host, node: str) -> _native.Step:
        showing = None
        if self._showing is not None:
            showing = _trace_callback(host, self._showing, None, f"`showing` of `{node}`")
        return _native.Step.request(self._question, showing)


class EffectStep(Step):
    """Runs an effect with no model. Later nodes read its outcome with `trace.effect(node)`.

    The effect brings its key, gate and recovery, and its keys hold wherever else it is used.

    Args:
        effect: A function decorated with `@onceward.effect`.
        args: Gives its arguments from the trace, as a dict or a Pydantic model. Without it they
            come from the effect's `intend`.
        approved_at: An earlier `RequestStep`, whose answer serves as the gate. The effect is sent
            if that got a yes and showed each argument. Otherwise it is rejected, or asks anew.
    """

    def __init__(
        self,
        effect: Effect[..., Any],
        *,
        args: Callable[[Trace], Any] | None = None,
        approved_at: str | None = None,
    ) -> None:
        if not isinstance(effect, Effect):
            raise UsageError(f"`{name_of(effect)}` is no effect: decorate it with @onceward.effect")
        if args is not None and is_async(_of_trace(args, "`args`")):
            raise UsageError(f"`args` only reads the trace: await in `@{effect.name}.intend`")
        self._effect = effect
        self._args = args
        self._approved_at = approved_at

    def _build(self, host: Host, node: str) -> _native.Step:
        effect, args = self._effect, self._args
        _refuse_follow_ups(effect, host)
        if args is None and effect._intend is None and effect.parameters.get("required"):
            raise UsageError(
                f"node `{node}`: nothing gives `{effect.name}` its arguments: "
                f"write EffectStep({effect.name}, args=lambda trace: {{…}})"
            )
        tool = effect._build(host)

        def read_args(context: _native.Context) -> Any:
            if args is None:
                return None
            given = args(Trace(_native.context_trace(context)))
            return _native.node_args(context, tool, without_secrets(given))

        gate = None
        if effect._approval is not None:
            gate = build_gate(effect._approval, host, effect._parameters.all.read)
        declared = effect._declare(host, read_args)
        books = effect._build_books(host)
        return _native.Step.effect(declared, books, gate, self._approved_at, effect._throttle)


class SleepStep(Step):
    """A durable timer, for a duration or a function from the trace to one. A worker wakes it."""

    def __init__(self, time: Duration | Callable[[Trace], Duration]) -> None:
        self._time = _of_trace(time, "a timer") if callable(time) else _time_span(time)

    def _build(self, host: Host, node: str) -> _native.Step:
        if isinstance(self._time, timedelta):
            return _native.Step.sleep(self._time)
        time = _trace_callback(host, self._time, _time_span, f"the timer of `{node}`")
        return _native.Step.computed_sleep(time)


def _time_span(time: Duration) -> timedelta:
    return span(time, "time")


def _of_trace(function: Callable[[Trace], Any], name: str) -> Callable[[Trace], Any]:
    if not callable(function) or not takes(function, 1):
        raise UsageError(f"{name} is a function of one argument, the trace")
    return function


def _trace_callback(
    host: Host, function: Callable[[Trace], Any], then: Callable[[Any], Any] | None, name: str
) -> _native.Callback:
    host.has_coroutines |= is_async(function)
    return host.callback(lambda trace: function(Trace(trace)), then, name=name)


def _route_of(choice: object) -> str | None:
    if not isinstance(choice, str | None):
        raise UsageError(f"a router returns a node's name, or None to end the turn, not {choice!r}")
    return choice


class Graph:
    """The steps of a turn. A node with no edge or router ends the turn.

    A graph is an agent by itself. Its methods add to it and return it, so they can be chained.

    Args:
        start: The node where each turn starts.
        input: The type of its input, where it is the agent. The default is a user's message.
        max_steps: The most steps in a turn, after which it fails.
        max_turn_tokens: Once a turn's model calls have used this many, the next one fails.
        on_busy: What becomes of an input during a turn, where it is the agent.
    """

    def __init__(
        self,
        start: str,
        *,
        input: Any = None,
        max_steps: int = 100,
        max_turn_tokens: int | None = None,
        on_busy: OnBusy = "refuse",
    ) -> None:
        self._start = start
        self._input = input
        self._on_busy = checked_on_busy(on_busy)
        self._max_steps = positive(max_steps, "max_steps")
        self._max_turn_tokens = limit(max_turn_tokens, "max_turn_tokens")
        self._nodes: list[tuple[str, Step]] = []
        self._edges: list[tuple[str, str]] = []
        self._routers: list[tuple[str, Router, list[str] | None]] = []

    def __repr__(self) -> str:
        return f"<onceward.Graph {[name for name, _ in self._nodes]}>"

    def node(self, name: str, step: Step | PlainStep) -> Graph:
        """Adds a node: a built-in step, or a sync or async function of a `Context`.

        Such a plain step may run again after a failure or a crash. It returns text, a
        `ModelOutput`, a `ToolOutput`, a `Handoff`, a list of these, or None.
        """
        if isinstance(step, Tool):
            kind = f"EffectStep({step.name})" if isinstance(step, Effect) else "ToolStep([…])"
            raise UsageError(f"node `{name}`: `{step.name}` is a tool: put it in onceward.{kind}")
        if not isinstance(step, Step):
            if isinstance(step, type) or not callable(step) or not takes(step, 1):
                raise UsageError(
                    f"node `{name}`: give a step such as ModelStep(…), or a function of one "
                    "argument, an onceward.Context"
                )
            step = _Plain(step)
        self._nodes.append((name, step))
        return self

    def edge(self, source: str, target: str) -> Graph:
        """After `source`, always go to `target`."""
        if not isinstance(target, str):
            raise UsageError(f"an edge leads to a node's name: use .route({source!r}, function)")
        self._edges.append((source, target))
        return self

    def route(self, source: str, router: Router, *, to: Sequence[str] | None = None) -> Graph:
        """After `source`, go where the router says: to a node, or to the end with None.

        `to` lists the nodes that it may choose, so that they are checked and drawn.
        """
        if isinstance(to, str):
            raise UsageError(f"`to` is a list: write to=[{to!r}]")
        targets = None if to is None else list(to)
        self._routers.append((source, _of_trace(router, "a router"), targets))
        return self

    def _build(self, host: Host) -> _native.Graph:
        nodes = [(name, step._build(host, name)) for name, step in self._nodes]
        routers = [
            (source, _trace_callback(host, router, _route_of, f"the router of `{source}`"), targets)
            for source, router, targets in self._routers
        ]
        return _native.Graph(
            self._start, nodes, self._edges, routers, self._max_steps, self._max_turn_tokens
        )

    def _add_to(self, native: _native.Catalog, name: str, host: Host) -> _native.Catalog:
        agent = _native.graph_agent(self._build(host), self._on_busy)
        return add_agent(native, name, agent, self._input, host)


def add_agent(
    native: _native.Catalog, name: str, agent: _native.Agent, input: Any, host: Host
) -> _native.Catalog:
    """With no `input` type, the agent takes a user's message."""
    if input is None:
        return _native.add_agent(native, name, agent, None, None)
    check = None
    if not isinstance(input, dict):
        check = host.callback(json_type(input).fault, name=f"the input type of `{name}`")
    return _native.add_agent(native, name, agent, schema_of(input), check)
