"""Models: the vendors' APIs, functions that stand for one, and prompt files."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

from . import _native
from ._actions import Duration
from ._bridge import Host, is_async, optional_span
from ._errors import UsageError
from ._trace import ModelOutput, ToolCall
from ._types import limit

_APIS = ("openai", "openai-chat", "openai-responses", "anthropic", "gemini")
_HOSTS = ("azure", "bedrock", "vertex", "openrouter", "ollama")


@dataclass(frozen=True)
class CallResult:
    """What a model reads about one of its calls. An unknown outcome is no error."""

    tool: str
    text: str
    is_error: bool


@dataclass(frozen=True)
class Message:
    """One message of a conversation. A note is a summary or a correction on the user's side."""

    role: Literal["user", "assistant", "note"]
    text: str
    images: tuple[str, ...] = ()
    """A user's images, as URLs."""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[CallResult, ...] = ()
    """One for each of the calls."""

    @classmethod
    def _from_json(cls, message: Mapping[str, Any]) -> Message:
        return cls(
            role=message["role"],
            text=message["text"],
            images=tuple(message.get("images", ())),
            calls=tuple(ToolCall(call["tool"], call["args"]) for call in message.get("calls", ())),
            results=tuple(CallResult(**result) for result in message.get("results", ())),
        )


class ModelRequest:
    """What a `FunctionModel` is asked, in no vendor's shape."""

    def __init__(self, native: _native.ModelRequest) -> None:
        self._native = native

    @property
    def system(self) -> str:
        """The system prompt."""
        return self._native.system()

    @cached_property
    def messages(self) -> list[Message]:
        """The conversation, oldest first."""
        return [Message._from_json(message) for message in self._native.messages()]

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools on offer, each with `name`, `description` and `parameters`."""
        return self._native.tools()

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The schema of the JSON that a reply without calls should be."""
        return self._native.output_schema()

    @property
    def max_output_tokens(self) -> int | None:
        """The most tokens that the reply may have."""
        return self._native.max_output_tokens()

    @property
    def last_user_text(self) -> str:
        """The text of the user's newest message."""
        return self._native.last_user_text()

    @property
    def last_results(self) -> list[CallResult]:
        """The results of the calls in the newest message."""
        return [CallResult(**result) for result in self._native.last_results()]

    def stream(self, text: str) -> None:
        """Passes a piece of the reply to listeners. The reply that is returned has it all."""
        self._native.stream(text)


class Model:
    """A vendor's model, such as `Model("anthropic:claude-haiku-4-5")`.

    The prefix is `openai`, `openai-responses`, `anthropic` or `gemini`. The key and the base URL
    come from the vendor's usual environment variables when the catalog opens. A `base_url` of
    another host gets no key from there. `options` are fields in the API's own terms, `alias` is
    the name by which a turn chooses it, and `fallback` answers after a transient error.

    The prefixes `azure`, `bedrock`, `vertex`, `openrouter` and `ollama` name a host, whose
    address and credentials come from its own variables, such as `AWS_REGION`.
    """

    def __init__(
        self,
        spec: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        options: Mapping[str, Any] | None = None,
        max_output_tokens: int | None = None,
        stream: bool = True,
        timeout: Duration | None = None,
        idle_timeout: Duration | None = None,
        retries: int | None = None,
        alias: str | None = None,
        fallback: Model | str | None = None,
    ) -> None:
        api, _, name = spec.strip().partition(":")
        if api not in _APIS + _HOSTS or not name:
            prefixes = ", ".join(_APIS + _HOSTS)
            raise UsageError(
                f"the model {spec!r} is not PREFIX:NAME, with a prefix from {prefixes}"
            )
        settings = {
            "api": "openai-chat" if api == "openai" else api,
            "name": name,
            "api_key": api_key,
            "base_url": base_url,
            "options": list((options or {}).items()),
            "max_output_tokens": limit(max_output_tokens, "max_output_tokens"),
            "stream": stream,
            "timeout": optional_span(timeout, "timeout"),
            "idle_timeout": optional_span(idle_timeout, "idle_timeout"),
            "retries": retries,
        }
        self._declare(alias or name, lambda _: _native.Model.vendor(settings), fallback)

    def _declare(
        self, name: str, make: Callable[[Host], _native.Model], fallback: Model | str | None
    ) -> None:
        self.name = name
        self._make = make
        self._fallback = None if fallback is None else as_model(fallback)
        self._built: tuple[Host, _native.Model] | None = None

    @staticmethod
    def _of(native: _native.Model) -> Model:
        model = Model.__new__(Model)
        model._declare(native.name, lambda _: native, None)
        return model

    def _build(self, host: Host) -> _native.Model:
        # Kept, so that graphs built for each turn share the model's connections.
        built = self._built
        if built is None or built[0] is not host:
            native = self._make(host).alias(self.name)
            if self._fallback is not None:
                native = native.fallback(self._fallback._build(host))
            built = self._built = (host, native)
        return built[1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


Reply: TypeAlias = str | ModelOutput


class FunctionModel(Model):
    """A model written in Python: a sync or async function from a `ModelRequest` to a reply.

    After an exception the step is tried again with backoff, unless that is `onceward.Permanent`.
    """

    def __init__(
        self,
        function: Callable[[ModelRequest], Reply | Awaitable[Reply]],
        *,
        name: str | None = None,
        fallback: Model | str | None = None,
    ) -> None:
        model_name: str = name or getattr(function, "__name__", "function")

        def make(host: Host) -> _native.Model:
            host.has_coroutines |= is_async(function)
            callback = host.callback(
                lambda request: function(ModelRequest(request)),
                _reply_json,
                name=f"the model `{model_name}`",
            )
            return _native.Model.function(model_name, callback)

        self._declare(model_name, make, fallback)


def _reply_json(reply: object) -> dict[str, Any]:
    if isinstance(reply, str):
        return {"text": reply}
    if isinstance(reply, ModelOutput):
        return reply._to_json()
    raise UsageError(f"a model returns a str or a ModelOutput, not {type(reply).__name__}")


def as_model(model: Model | str) -> Model:
    if isinstance(model, str):
        return Model(model)
    if not isinstance(model, Model):
        raise UsageError(
            f'{model!r} is no model: give a name such as "openai:gpt-4o-mini", an onceward.Model, '
            "or a function in onceward.FunctionModel(…)"
        )
    return model


def as_models(models: Sequence[Model | str]) -> list[Model]:
    if isinstance(models, str):
        raise UsageError(f"`models` is a list: write models=[{models!r}]")
    found = [as_model(model) for model in models]
    names = [model.name for model in found]
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"two models are named `{name}`: give one an `alias` or another name")
    return found


class Prompt:
    """A prompt file, read and checked at once.

    `variables` names the values that the code will give. A template that reads another is refused.
    """

    def __init__(self, path: str | os.PathLike[str], variables: Sequence[str] = ()) -> None:
        if isinstance(variables, str):
            raise UsageError(f"`variables` is a list: write variables=[{variables!r}]")
        self.variables = tuple(variables)
        self._native = _native.Prompt(path, self.variables)

    def system(self, model: str, /, **variables: Any) -> str:
        """The system prompt for the model of this name."""
        return self._native.system(model, variables)
