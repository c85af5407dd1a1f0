"""HTTP calls to a server, repeated until one gets through."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import random
import ssl
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx
from pydantic_core import to_jsonable_python

from ._errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    OncewardError,
    Unavailable,
    UsageError,
)

logger = logging.getLogger("onceward.client")

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 5.0
_REPEATED_STATUSES = {408, 429, 500, 502, 503, 504}
_ERRORS: dict[int, type[OncewardError]] = {
    401: Forbidden,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    413: InvalidInput,
    422: InvalidInput,
}


@dataclass(frozen=True)
class Call:
    """One call of the API. With a body it is a POST."""

    path: str
    body: Mapping[str, Any] | None = None
    wait: float = 0
    """How long the server may hold its reply."""
    deadline: float | None = None
    """When to give up, by the monotonic clock, if that is sooner than usual."""


@dataclass(frozen=True)
class Settings:
    """What every call to one server shares."""

    api_url: str
    token: str | Callable[[], str]
    timeout: float
    retry_for: float
    tls: ssl.SSLContext

    def authorization(self) -> str:
        token = self.token() if callable(self.token) else self.token
        if not isinstance(token, str) or not token or not all("!" <= c <= "~" for c in token):
            raise UsageError(
                "`token` must be visible ASCII text, with no spaces or line ends and no `Bearer`"
            )
        return f"Bearer {token}"

    def pool_options(self) -> dict[str, Any]:
        # Each wait holds a connection, so a cap would let waits starve other calls.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
        return {"verify": self.tls, "limits": limits}


class _Tries:
    """The tries of one call. They share an idempotency key, so the server records at most one."""

    def __init__(self, settings: Settings, call: Call) -> None:
        self._settings = settings
        self._call = call
        self._key = str(uuid.uuid4())
        self._content = None if call.body is None else _encode(call.body)
        self._backoff = _FIRST_BACKOFF
        self._give_up_at: float | None = None

    def request(self) -> dict[str, Any]:
        headers = {"Authorization": self._settings.authorization(), "Accept": "application/json"}
        if self._content is not None:
            headers["Content-Type"] = "application/json"
            headers["Idempotency-Key"] = self._key
        url = self._settings.api_url + self._call.path
        milliseconds = round(self._call.wait * 1000)
        if milliseconds > 0:
            url += f"?wait={milliseconds}ms"
        timeout = self._settings.timeout
        return {
            "method": "GET" if self._content is None else "POST",
            "url": url,
            "headers": headers,
            "content": self._content,
            "timeout": httpx.Timeout(timeout, read=timeout + self._call.wait),
        }

    def pause_after(self, failure: httpx.Response | httpx.RequestError) -> float:
        """How long to sleep before the next try. Raises `Unavailable` if there is to be none."""
        now = time.monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + self._settings.retry_for
            if self._call.deadline is not None:
                self._give_up_at = min(self._give_up_at, self._call.deadline)

        pause = random.uniform(self._backoff / 2, self._backoff)
        self._backoff = min(self._backoff * 2, _LONGEST_BACKOFF)
        if isinstance(failure, httpx.Response):
            cause = _describe(failure)
            retry_after = failure.headers.get("Retry-After", "")
            if retry_after.isdecimal():
                pause = max(pause, float(retry_after))
        else:
            cause = f"{type(failure).__name__}: {failure}"

        if now + pause >= self._give_up_at:
            raise Unavailable(f"{self._settings.api_url} did not take the call: {cause}")
        logger.info("trying %s again in %.1f s: %s", self._call.path, pause, cause)
        return pause


class Transport:
    """Sends calls from any thread, event loop or forked process."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._forget_connections()

    def send(self, call: Call) -> Any:
        tries = _Tries(self._settings, call)
        while True:
            try:
                response = self._pool().request(**tries.request())
            except httpx.RequestError as error:
                time.sleep(tries.pause_after(error))
                continue
            if response.status_code not in _REPEATED_STATUSES:
                return _read(response)
            time.sleep(tries.pause_after(response))

    async def asend(self, call: Call) -> Any:
        tries = _Tries(self._settings, call)
        while True:
            pool = await self._loop_pool()
            try:
                response = await pool.request(**tries.request())
            except httpx.RequestError as error:
                await asyncio.sleep(tries.pause_after(error))
                continue
            if response.status_code not in _REPEATED_STATUSES:
                return _read(response)
            await asyncio.sleep(tries.pause_after(response))

    def close(self) -> None:
        self._sync_pool.close()

    async def aclose(self) -> None:
        self.close()
        entry = self._loop_pools.pop(asyncio.get_running_loop(), None)
        if entry is not None:
            _, keeper = entry
            await keeper.aclose()

    def _forget_connections(self) -> None:
        self._process = os.getpid()
        self._sync_pool = httpx.Client(**self._settings.pool_options())
        self._loop_pools: dict[
            asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, AsyncGenerator[None, None]]
        ] = {}

    def _check_usable(self) -> None:
        if self._sync_pool.is_closed:
            raise UsageError("this Client is closed: make a new one")
        # A child that shared its parent's connections would read the parent's replies.
        if self._process != os.getpid():
            self._forget_connections()

    def _pool(self) -> httpx.Client:
        self._check_usable()
        return self._sync_pool

    async def _loop_pool(self) -> httpx.AsyncClient:
        """A connection works only on the loop that opened it, so each loop has a pool."""
        self._check_usable()
        loop = asyncio.get_running_loop()
        if loop in self._loop_pools:
            pool, _ = self._loop_pools[loop]
            # Some frameworks shut a loop down after each run, and then use it again.
            if not pool.is_closed:
                return pool

        for other in list(self._loop_pools):
            if other.is_closed():
                self._loop_pools.pop(other, None)
        pool = httpx.AsyncClient(**self._settings.pool_options())
        keeper = _close_with_loop(pool)
        self._loop_pools[loop] = (pool, keeper)
        await anext(keeper)
        return pool


async def _close_with_loop(pool: httpx.AsyncClient) -> AsyncGenerator[None, None]:
    # A loop closes its suspended generators as it shuts down, and has no other hook for that.
    try:
        yield
    finally:
        await pool.aclose()


def _encode(body: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(body, allow_nan=False, default=to_jsonable_python).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"a value is not JSON: {error}") from None


def _read(response: httpx.Response) -> Any:
    if not response.is_success:
        error = _ERRORS.get(response.status_code, OncewardError)
        raise error(_describe(response))
    try:
        return response.json()
    except ValueError:
        raise Unavailable(
            f"the reply from {response.url} is not JSON: check that this is an Onceward server"
        ) from None


def _describe(response: httpx.Response) -> str:
    try:
        problem = response.json()
    except ValueError:
        problem = None
    if not isinstance(problem, dict) or "detail" not in problem:
        return f"status {response.status_code} from {response.url}"
    detail = str(problem["detail"])
    path = problem.get("path")
    if path and str(path) not in detail:
        return f"{path}: {detail}"
    return detail
