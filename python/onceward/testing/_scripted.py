"""A model that says what a test tells it to."""

from __future__ import annotations

import re
import threading
from collections.abc import Sequence

from .._errors import Permanent, UsageError
from .._models import FunctionModel, ModelRequest, Reply
from .._trace import ModelOutput


class ScriptedModel(FunctionModel):
    """Gives the reply whose index is the number of assistant messages in the request.

    So it goes on at the right place after a crash, and serves any number of threads. An exception
    in the list has no index of its own: it is raised once, before the reply that follows it.
    """

    def __init__(self, replies: Sequence[Reply | Exception], *, name: str = "scripted") -> None:
        if isinstance(replies, str | ModelOutput):
            raise UsageError(f"`replies` is a list: write ScriptedModel([{replies!r}])")
        super().__init__(self._reply, name=name)
        self.requests: list[ModelRequest] = []
        """What it was asked, oldest first."""
        self._lock = threading.Lock()
        self._replies: list[ModelOutput] = []
        self._errors: dict[int, list[Exception]] = {}
        for reply in replies:
            if isinstance(reply, Exception):
                self._errors.setdefault(len(self._replies), []).append(reply)
            elif isinstance(reply, str | ModelOutput):
                self._replies.append(ModelOutput(reply) if isinstance(reply, str) else reply)
            else:
                raise UsageError(f"a reply is text or an onceward.ModelOutput, not {reply!r}")

    def _reply(self, request: ModelRequest) -> ModelOutput:
        index = sum(message.role == "assistant" for message in request.messages)
        with self._lock:
            self.requests.append(request)
            if errors := self._errors.get(index):
                raise errors.pop(0)
        if index >= len(self._replies):
            raise Permanent(
                f"the script has {len(self._replies)} replies, and reply {index + 1} is due"
            )
        reply = self._replies[index]
        for word in re.findall(r"[^ ]* |[^ ]+", reply.text):
            request.stream(word)
        return reply
