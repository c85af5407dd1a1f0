"""Actions on a server."""

from __future__ import annotations

import asyncio
import math
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from ._actions import (
    Action,
    ActionSource,
    Duration,
    Request,
    ToolSpec,
    User,
    advising_on,
    checked_name,
    id_of,
)
from ._bridge import seconds
from ._errors import NotFound, Unavailable, UsageError
from ._transport import Call, Settings, Transport, logger
from ._values import without_secrets

# Proxies often end a request that has been silent for 30 seconds.
_LONGEST_HOLD = 25.0
# Reading an action waits for its end, so that is cut short to see it begin to wait for a person.
_HOLD_WHILE_RUNNING = 0.5
# A server that drains, or is down, replies at once.
_LEAST_POLL_INTERVAL = 0.5


class Client(ActionSource):
    """Runs actions on an Onceward server, with the interface of a `Catalog`.

    `token` is a bearer token, or a function that gives one for each HTTP request, as a JWT that
    expires needs. `timeout` bounds one HTTP request, not counting the time that it asks the server
    to wait. A call that does not get through is repeated for `retry_for`, which is always safe,
    and then raises `Unavailable`. `tls` is for your own certificate authority or a client
    certificate.

    One client serves any number of threads and event loops.
    """

    def __init__(
        self,
        url: str,
        token: str | Callable[[], str],
        *,
        timeout: Duration = 30,
        retry_for: Duration = 30,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._url = _server_url(url)
        settings = Settings(
            api_url=f"{self._url}/api/v1",
            token=token,
            timeout=seconds(timeout, "timeout"),
            retry_for=seconds(retry_for, "retry_for"),
            tls=tls or httpx.create_ssl_context(),
        )
        if not callable(token):
            settings.authorization()
        self._transport = Transport(settings)

    def __repr__(self) -> str:
        return f"Client({self._url!r})"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Client:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def close(self) -> None:
        """Closes the connections. Actions go on at the server."""
        self._transport.close()

    async def aclose(self) -> None:
        """As `close`."""
        await self._transport.aclose()

    def tools(self) -> list[ToolSpec]:
        page = self._transport.send(Call("/tools"))
        return [ToolSpec._read(tool) for tool in page["items"]]

    async def atools(self) -> list[ToolSpec]:
        page = await self._transport.asend(Call("/tools"))
        return [ToolSpec._read(tool) for tool in page["items"]]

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
        body = _submission(tool, args, scope, metadata, note)
        waiting = _Wait.while_running(seconds(wait, "wait"))
        return self._follow(Call("/actions", body, waiting.first_hold()), waiting)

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
        body = _submission(tool, args, scope, metadata, note)
        waiting = _Wait.while_running(seconds(wait, "wait"))
        return await self._afollow(Call("/actions", body, waiting.first_hold()), waiting)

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
        """As `submit`, but an action that needs no approval is not started: that gives `None`.

        The server replies once the gate has run, so the client's `timeout` applies, not `wait`.
        """
        body = _submission(tool, args, scope, metadata, note)
        reply = self._transport.send(Call("/actions/propose", body))
        return None if reply["action"] is None else self._read(reply["action"])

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
        body = _submission(tool, args, scope, metadata, note)
        reply = await self._transport.asend(Call("/actions/propose", body))
        return None if reply["action"] is None else self._read(reply["action"])

    def action(self, id: Action | str) -> Action:
        return self._read(self._transport.send(Call(_action_path(id))))

    async def aaction(self, id: Action | str) -> Action:
        return self._read(await self._transport.asend(Call(_action_path(id))))

    def wait(self, id: Action | str, timeout: Duration | None = None) -> Action:
        """Waits until an action is over. At the timeout, it returns the action as last read.

        Once it has read the action, it waits through any outage of the server.
        """
        return self._follow(Call(_action_path(id)), _Wait.until_over(timeout))

    async def wait_async(self, id: Action | str, timeout: Duration | None = None) -> Action:
        return await self._afollow(Call(_action_path(id)), _Wait.until_over(timeout))

    def cancel(self, id: Action | str) -> Action:
        return self._read(self._transport.send(_command(id, "cancel")))

    async def acancel(self, id: Action | str) -> Action:
        return self._read(await self._transport.asend(_command(id, "cancel")))

    def retry(self, id: Action | str) -> Action:
        return self._read(self._transport.send(_command(id, "retry")))

    async def aretry(self, id: Action | str) -> Action:
        return self._read(await self._transport.asend(_command(id, "retry")))

    def answer(self, request_id: Request | str, value: Any, *, user: User | None = None) -> None:
        """Answers a request as the token's user. An approval's answer is `{"approved": True}`."""
        with advising_on(value):
            self._transport.send(_answer(request_id, value, user))

    async def aanswer(
        self, request_id: Request | str, value: Any, *, user: User | None = None
    ) -> None:
        with advising_on(value):
            await self._transport.asend(_answer(request_id, value, user))

    def _read(self, wire: Mapping[str, Any]) -> Action:
        # A server that does not know its public address gives only a path.
        url = wire.get("url")
        if url is not None and url.startswith("/"):
            url = self._url + url
        return Action._read({**wire, "url": url}, self)

    def _follow(self, first: Call, waiting: _Wait) -> Action:
        action = self._read(self._transport.send(first))
        while waiting.goes_on(action):
            time.sleep(waiting.pause())
            try:
                action = self._read(self._transport.send(waiting.poll(action)))
            except Unavailable as error:
                logger.warning("cannot read the action %s: %s", action.id, error)
        return action

    async def _afollow(self, first: Call, waiting: _Wait) -> Action:
        action = self._read(await self._transport.asend(first))
        while waiting.goes_on(action):
            await asyncio.sleep(waiting.pause())
            try:
                action = self._read(await self._transport.asend(waiting.poll(action)))
            except Unavailable as error:
                logger.warning("cannot read the action %s: %s", action.id, error)
        return action


class _Wait:
    """Cuts one long wait into polls that the server holds."""

    def __init__(self, limit: float, hold: float, is_enough: Callable[[Action], bool]) -> None:
        self._deadline = time.monotonic() + limit
        self._hold = hold
        self._is_enough = is_enough
        self._next_poll_at = 0.0

    @classmethod
    def while_running(cls, limit: float) -> _Wait:
        return cls(limit, _HOLD_WHILE_RUNNING, lambda action: action.state != "running")

    @classmethod
    def until_over(cls, timeout: Duration | None) -> _Wait:
        limit = math.inf if timeout is None else seconds(timeout, "timeout")
        return cls(limit, _LONGEST_HOLD, lambda action: action.over)

    def first_hold(self) -> float:
        return min(self._time_left(), _LONGEST_HOLD)

    def goes_on(self, action: Action) -> bool:
        return not self._is_enough(action) and self._time_left() > 0

    def pause(self) -> float:
        until_next_poll = max(self._next_poll_at - time.monotonic(), 0)
        return min(until_next_poll, self._time_left())

    def poll(self, action: Action) -> Call:
        self._next_poll_at = time.monotonic() + _LEAST_POLL_INTERVAL
        hold = min(self._time_left(), self._hold)
        return Call(_action_path(action.id), wait=hold, deadline=self._deadline)

    def _time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)


def _server_url(url: str) -> str:
    advice = "`url` is the server's address with no password or query, as in https://ops.example"
    try:
        parts = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        raise UsageError(advice) from None
    if parts.scheme not in ("http", "https") or not parts.host:
        raise UsageError(advice)
    if parts.userinfo or parts.query or parts.fragment:
        raise UsageError(advice)
    return str(parts).rstrip("/").removesuffix("/api/v1")


def _submission(
    tool: str,
    args: Mapping[str, Any] | None,
    scope: str | None,
    metadata: Mapping[str, Any] | None,
    note: str | None,
) -> dict[str, Any]:
    fields = {
        "tool": checked_name(tool),
        "args": {} if args is None else without_secrets(args),
        "scope": scope,
        "metadata": metadata,
        "note": note,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _segment(id: str, what: str) -> str:
    # These would name another route, even when they are quoted.
    if str(id) in ("", ".", "..", "propose"):
        raise NotFound(f"there is no such {what}")
    return quote(str(id), safe="")


def _action_path(id: Action | str) -> str:
    return f"/actions/{_segment(id_of(id, Action), 'action')}"


def _command(id: Action | str, name: str) -> Call:
    return Call(f"{_action_path(id)}/{name}", {}, _LONGEST_HOLD)


def _answer(request_id: Request | str, value: Any, user: User | None) -> Call:
    if user is not None:
        raise UsageError(
            "a Client answers as its token's user: leave out `user`, and use that person's token"
        )
    segment = _segment(id_of(request_id, Request), "request")
    return Call(f"/requests/{segment}/answer", {"answer": value})
