"""Agents: the one that calls a model and its tools in a loop, and those that build a graph."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, overload

from . import _native
from ._approval import takes
from ._bridge import Host, is_async
from ._context import Context, Turn
from ._engine import checked_tools, follow_ups_of
from ._errors import UsageError
from ._graph import Graph, add_agent, check_prompt
from ._models import Model, Prompt, as_model, as_models
from ._schema import name_of
from ._tools import Tool
from ._tree import OnBusy, checked_on_busy
from ._types import agent_name, json_type, limit, positive, read_as, schema_of

Variables: TypeAlias = Mapping[str, Any] | Callable[[Turn], Any]
Build: TypeAlias = Callable[[Turn, Any], Graph | Awaitable[Graph]]


@dataclass(frozen=True)
class Summarizer:
    """Records a summary of the older messages once the history passes `threshold_tokens`."""

    model: Model | str
    threshold_tokens: int
    _: KW_ONLY
    keep_tokens: int | None = None
    """How much of the newest history stays as it is. The default is a quarter of the threshold."""
    instructions: str | None = None
    """Replaces the instructions for the model that writes the summary."""

    def _build(self, host: Host) -> dict[str, Any]:
        return {
            "model": as_model(self.model)._build(host),
            "threshold_tokens": positive(self.threshold_tokens, "threshold_tokens"),
            "keep_tokens": limit(self.keep_tokens, "keep_tokens"),
            "instructions": self.instructions,
        }


class ReactAgent:
    """Asks a model, runs the tools that it calls, and asks again, until it answers without a call.

    Args:
        model: The default model: a `Model`, or a name such as "openai:gpt-4o-mini".
        system: The system prompt.
        prompt: A prompt file in place of `system`.
        variables: The prompt file's values, or a function from the `Turn` to them.
        tools: The tools on offer. An effect brings its follow-ups.
        models: Other models, which a turn may choose by name.
        input: The type of its input, which the model reads as JSON or as the prompt file says.
            The default is a user's message.
        output: The type or JSON Schema of the final reply, which `thread.output` gives.
        output_retries: How often the model is asked again after a reply that does not fit.
        max_steps: The most steps in a turn. A reply and its calls are two.
        max_turn_tokens: Once a turn's model calls have used this many, the next one fails.
        max_output_tokens: Limits each reply.
        max_history_tokens: Leaves out the oldest messages past about this many tokens.
        concurrency: The most calls that run at once.
        summarize: Summarises a long history.
        handoffs: The agents that it may hand the conversation to, each with what it is for.
        max_handoffs: Once a turn has passed between agents this often, it must answer itself.
        on_busy: What becomes of an input that comes during a turn, unless its caller says.
        facts: A function of a `Context` that fetches facts when a turn opens. A prompt file reads
            them as the variable `facts`. With none, they follow the system prompt as JSON.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        system: str | None = None,
        prompt: Prompt | None = None,
        variables: Variables | None = None,
        tools: Iterable[Tool[..., Any]] = (),
        models: Sequence[Model | str] = (),
        input: Any = None,
        output: Any = None,
        output_retries: int = 2,
        max_steps: int = 100,
        max_turn_tokens: int | None = None,
        max_output_tokens: int | None = None,
        max_history_tokens: int | None = None,
        concurrency: int = 8,
        summarize: Summarizer | None = None,
        handoffs: Mapping[str, str] | Sequence[str] = (),
        max_handoffs: int = 5,
        on_busy: OnBusy = "refuse",
        facts: Callable[[Context], Any] | None = None,
    ) -> None:
        check_prompt(system, prompt, variables, has_facts=facts is not None)
        if facts is not None and (not callable(facts) or not takes(facts, 1)):
            raise UsageError("`facts` is a function of one argument, an onceward.Context")
        if callable(variables) and not takes(variables, 1):
            raise UsageError("`variables` is a dict, or a function of one argument, the turn")
        if not isinstance(output_retries, int) or not 0 <= output_retries <= 100:
            raise UsageError(f"`output_retries` is from 0 to 100, not {output_retries!r}")
        self._models = as_models([model, *as_models(models)])
        self._tools = checked_tools(tools)
        self._variables = variables
        self._input = input
        self._output = output
        self._output_schema = None if output is None else schema_of(output)
        self._summarizer = summarize
        self._facts = facts
        self._settings: dict[str, Any] = {
            "system": system,
            "prompt": None if prompt is None else prompt._native,
            "output_retries": output_retries,
            "max_steps": positive(max_steps, "max_steps"),
            "max_turn_tokens": limit(max_turn_tokens, "max_turn_tokens"),
            "max_output_tokens": limit(max_output_tokens, "max_output_tokens"),
            "max_history_tokens": limit(max_history_tokens, "max_history_tokens"),
            "concurrency": positive(concurrency, "concurrency"),
            "handoffs": _checked_handoffs(handoffs),
            "max_handoffs": positive(max_handoffs, "max_handoffs"),
            "on_busy": checked_on_busy(on_busy),
        }

    def __repr__(self) -> str:
        return f"<onceward.ReactAgent {self._models[0].name} {[t.name for t in self._tools]}>"

    def _add_to(self, native: _native.Catalog, name: str, host: Host) -> _native.Catalog:
        model, *other_models = (model._build(host) for model in self._models)
        parts = {
            "model": model,
            "other_models": other_models,
            "tools": [tool._build(host) for tool in self._tools],
            "follow_ups": follow_ups_of(self._tools, host),
            "variables": self._build_variables(host, name),
            "facts": self._build_facts(host, name),
            "output": self._build_output(host, name),
            "summarizer": None if self._summarizer is None else self._summarizer._build(host),
        }
        agent = _native.react_agent({**self._settings, **parts})
        return add_agent(native, name, agent, self._input, host)

    def _build_variables(self, host: Host, name: str) -> _native.Callback | None:
        variables = self._variables
        if variables is None:
            return None

        def values(turn: _native.Turn) -> Any:
            return variables(Turn(turn)) if callable(variables) else dict(variables)

        host.has_coroutines |= is_async(variables)
        return host.callback(values, name=f"the `variables` of `{name}`")

    def _build_facts(self, host: Host, name: str) -> _native.Callback | None:
        facts = self._facts
        if facts is None:
            return None
        host.has_coroutines |= is_async(facts)
        return host.callback(
            lambda context: facts(Context(context)), name=f"the `facts` of `{name}`"
        )

    def _build_output(self, host: Host, name: str) -> tuple[Any, _native.Callback] | None:
        if self._output is None:
            return None

        def fault(reply: Any) -> str | None:
            return None if isinstance(self._output, dict) else json_type(self._output).fault(reply)

        return self._output_schema, host.callback(fault, name=f"the output type of `{name}`")


def _checked_handoffs(handoffs: Mapping[str, str] | Sequence[str]) -> list[tuple[str, str]]:
    advice = '`handoffs` is ["billing"], or {"billing": "what it is for"}'
    if isinstance(handoffs, Mapping):
        if not all(isinstance(purpose, str) for purpose in handoffs.values()):
            raise UsageError(advice)
        return [(agent_name(name), purpose) for name, purpose in handoffs.items()]
    if isinstance(handoffs, str) or not isinstance(handoffs, Iterable):
        raise UsageError(advice)
    return [(agent_name(name), "") for name in handoffs]


class Agent:
    """An agent that builds a graph for each turn. `@onceward.agent` makes one."""

    def __init__(
        self,
        build: Build,
        models: Sequence[Model | str] = (),
        *,
        sample: Graph | None = None,
        on_busy: OnBusy = "refuse",
    ) -> None:
        if not isinstance(sample, Graph | None):
            raise UsageError(f"`sample` is an onceward.Graph, not {sample!r}")
        if not callable(build) or not takes(build, 2):
            raise UsageError(
                f"`{name_of(build)}` takes the turn and the input, as in "
                "`def desk(turn: onceward.Turn, text: str) -> onceward.Graph`"
            )
        self.build = build
        """The function itself."""
        self._models = as_models(models)
        self._input = _input_type(build)
        self._sample = sample
        self._on_busy = checked_on_busy(on_busy)

    def __repr__(self) -> str:
        return f"<onceward.Agent {name_of(self.build)}>"

    def _add_to(self, native: _native.Catalog, name: str, host: Host) -> _native.Catalog:
        def build(turn: _native.Turn, input: Any) -> Any:
            return self.build(Turn(turn), read_as(self._input, input))

        def finish(graph: object) -> _native.Graph:
            if not isinstance(graph, Graph):
                raise UsageError(f"an agent's function returns an onceward.Graph, not {graph!r}")
            return graph._build(host)

        host.has_coroutines |= is_async(self.build)
        agent = _native.building_agent(
            host.callback(build, finish, name=f"the agent `{name}`"),
            [model._build(host) for model in self._models],
            None if self._sample is None else self._sample._build(host),
            self._on_busy,
        )
        return add_agent(native, name, agent, self._input, host)


def _input_type(build: Build) -> Any:
    parameter = list(inspect.signature(build).parameters.values())[1]
    if parameter.annotation is parameter.empty:
        return None
    hint = parameter.annotation
    if isinstance(hint, str):
        try:
            hint = typing.get_type_hints(build, include_extras=True)[parameter.name]
        except NameError as error:
            raise UsageError(
                f"`{name_of(build)}`: a type hint cannot be found ({error}): define or import it "
                "at the top of the module"
            ) from None
    schema_of(hint)
    return hint


@overload
def agent(build: Build, /) -> Agent: ...


@overload
def agent(
    *, models: Sequence[Model | str] = (), sample: Graph | None = None, on_busy: OnBusy = "refuse"
) -> Callable[[Build], Agent]: ...


def agent(
    build: Build | None = None,
    /,
    *,
    models: Sequence[Model | str] = (),
    sample: Graph | None = None,
    on_busy: OnBusy = "refuse",
) -> Any:
    """Makes an agent of a function from the turn and its input to a graph.

    The input's schema comes from its type hint. With none, it is a user's message. The function
    runs before anything is recorded, and again from the recorded input whenever the thread wakes.
    A turn may choose one of `models` by name, and `turn.model` is that one or else the first.

    `sample` is a graph like those that it builds. The catalog checks it, and runs the agent's
    background effects from it. `on_busy` says what becomes of an input that comes during a turn.
    """

    def declare(build: Build) -> Agent:
        return Agent(build, models, sample=sample, on_busy=on_busy)

    return declare if build is None else declare(build)
