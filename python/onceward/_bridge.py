"""Calls between Python and the runtime.

The runtime's threads never take the GIL. They queue their calls, and the threads here take them.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import inspect
import logging
import math
import os
import re
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native
from ._actions import Duration
from ._errors import Duplicate, NotTaken, Pending, Permanent, Refused, UsageError
from ._values import AnyFuture, UnprovenResult

if TYPE_CHECKING:
    from ._native import Call, Callback, Operation

T = TypeVar("T")

logger = logging.getLogger("onceward")

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,12})(ms|s|m|h|d) *"
LONGEST = timedelta(days=3650)
_SIGNAL_CHECK = 0.25


class Paused(BaseException):
    """Ends a function whose `interrupt` has no answer yet. Like a cancel, it is no `Exception`."""


def seconds(value: Duration, name: str) -> float:
    """Reads a duration. `name` is the option's, for the error."""
    total = math.nan
    if isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", value):
        total = sum(int(number) * _UNITS[unit] for number, unit in re.findall(_PART, value))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        total = value
    if not 0 <= total <= LONGEST.total_seconds():
        raise UsageError(
            f'`{name}` is {value!r}: write a duration from 0 to "3650d", such as "250ms", "20s" '
            'or "1h30m", a number of seconds, or a timedelta'
        )
    return total


def span(value: Duration, name: str) -> timedelta:
    return timedelta(seconds=seconds(value, name))


def optional_span(value: Duration | None, name: str) -> timedelta | None:
    return None if value is None else span(value, name)


def block(operation: Operation[T]) -> T:
    """Waits for an operation without the GIL. Ctrl-C ends the wait."""
    start()
    try:
        return operation.result()
    except BaseException:
        operation.abort()
        raise


async def finish(operation: Operation[T]) -> T:
    """Waits for an operation without blocking the event loop."""
    start()
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()
    if operation.on_end(lambda _: _call_soon(loop, ended.set)):
        try:
            await ended.wait()
        except BaseException:
            operation.abort()
            raise
    return operation.result()


class Waits:
    """The waits on one open catalog. They may have no limit, so closing it must end them."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[], object]] = set()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        for wake in self._wakers.copy():
            wake()

    def block(self, operation: Operation[T]) -> T | None:
        """As `block`, but it gives `None` if the catalog closes first."""
        start()
        woken = threading.Event()
        with self._waking(operation, woken.set):
            # On Windows, Ctrl-C does not end a wait that has no timeout.
            while not woken.wait(_SIGNAL_CHECK):
                pass
        return None if self._is_closed else operation.result()

    async def finish(self, operation: Operation[T]) -> T | None:
        """As `finish`, but it gives `None` if the catalog closes first."""
        start()
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        with self._waking(operation, lambda: _call_soon(loop, woken.set)):
            await woken.wait()
        return None if self._is_closed else operation.result()

    @contextlib.contextmanager
    def _waking(self, operation: Operation[T], wake: Callable[[], object]) -> Iterator[None]:
        self._wakers.add(wake)
        try:
            if self._is_closed or not operation.on_end(lambda _: wake()):
                wake()
            yield
        finally:
            self._wakers.discard(wake)
            operation.abort()


def _call_soon(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    # A closed loop has nobody left to tell.
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(function)


_lock = threading.Lock()
_has_started = False
_own_loop: asyncio.AbstractEventLoop | None = None
# An event loop keeps only weak references to its tasks.
_tasks: set[asyncio.Task[None]] = set()


def start(*, forward_logs: bool = True) -> None:
    """Starts the threads that take the runtime's calls, once."""
    global _has_started
    if _has_started:
        return
    with _lock:
        if not _has_started:
            if forward_logs:
                _native.forward_logs(flush_logs, logger.isEnabledFor(logging.DEBUG))
            _add_thread()
            _has_started = True


def _add_thread() -> None:
    threading.Thread(target=_take_jobs, name="onceward", daemon=True).start()


def _take_jobs() -> None:
    while job := _native.next_job():
        function, argument, idle_threads = job
        if idle_threads == 0:
            # The job may block, and must not hold up the next. No thread can start during exit.
            with contextlib.suppress(RuntimeError):
                _add_thread()
        try:
            function(argument)
        except Exception:
            logger.exception("a call from the runtime failed")
        del job, function, argument


_log_lock = threading.Lock()


def flush_logs(_: object = None) -> None:
    with _log_lock:
        for level, line in _native.take_logs():
            logger.log(level, "%s", line)


def _shared_loop() -> asyncio.AbstractEventLoop:
    global _own_loop
    with _lock:
        if _own_loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="onceward-loop", daemon=True).start()
            _own_loop = loop
        return _own_loop


def is_async(function: object) -> bool:
    call = getattr(function, "__call__", None)  # noqa: B004
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


_sending: ContextVar[asyncio.Task[None] | None] = ContextVar("sending", default=None)


class _SendingTask(asyncio.Task[None]):
    """An effect's task. Only the effect's own code can cancel it, as `asyncio.timeout` does.

    A cancel of all tasks would end the attempt, while a thread that it awaits goes on sending.
    """

    def cancel(self, msg: Any = None) -> bool:
        return _sending.get() is self and super().cancel(msg)


class Host:
    """Runs one catalog's functions: plain ones in threads, and coroutines on an event loop."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        """The loop of `async with`. With none, the package's own is used."""
        self.has_coroutines = False
        self.tools: dict[object, _native.Tool] = {}

    def refuse_blocking(self) -> None:
        """A blocking call would wait for coroutines that it keeps from running."""
        running = asyncio._get_running_loop()
        if self.has_coroutines and running is not None and running is (self.loop or _own_loop):
            raise UsageError(
                "this call would block the event loop that runs the catalog's async functions. "
                "Use its async form, as in `await catalog.asubmit(…)` or "
                "`await action.wait_async()`"
            )

    def callback(
        self,
        function: Callable[..., Any],
        then: Callable[[Any], Any] | None = None,
        *,
        name: str = "a function",
        sends: bool = False,
    ) -> Callback:
        """Wraps a function, sync or async, for the runtime. `then` converts its result."""
        self.has_coroutines |= is_async(function)

        def handle(call: Call) -> None:
            if not call.begin():
                call.fail("not_taken", "Python did not start it before its deadline")
                return
            try:
                result = function(*call.args())
                if inspect.isawaitable(result):
                    self._schedule(_complete(call, result, then, name), sends)
                else:
                    call.succeed(then(result) if then else result)
            except BaseException as error:
                _report(call, error, name)

        return handle

    def _schedule(self, work: Coroutine[Any, Any, None], sends: bool) -> None:
        self.has_coroutines = True
        loop = self.loop
        if loop is None or loop.is_closed():
            loop = _shared_loop()

        def begin() -> None:
            task = _SendingTask(work, loop=loop) if sends else loop.create_task(work)
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)

        loop.call_soon_threadsafe(begin)


async def _complete(
    call: Call, work: Awaitable[Any], then: Callable[[Any], Any] | None, name: str
) -> None:
    # A busy loop may reach it long after it was scheduled.
    if not call.begin():
        if inspect.iscoroutine(work):
            work.close()
        call.fail("unknown", "the event loop did not reach it before its deadline")
        return
    task = asyncio.current_task()
    assert task is not None
    _sending.set(task)
    call.on_abandon(lambda _: _call_soon(task.get_loop(), task.cancel))
    try:
        result = await work
        call.succeed(then(result) if then else result)
    except BaseException as error:
        _report(call, error, name)
        # On the main thread's loop, this is Ctrl-C.
        if isinstance(error, KeyboardInterrupt) and task.get_loop() is not _own_loop:
            raise


def _report(call: Call, error: BaseException, name: str) -> None:
    """Ends the call with an exception, however broken that is."""
    if isinstance(error, UnprovenResult) and error.futures:
        # The attempt lasts for as long as it can send.
        _when_done(error.futures, lambda: _report(call, UsageError(str(error)), name))
        return
    try:
        _fail(call, error, name)
    except BaseException:
        call.fail("unknown", type(error).__name__)
        logger.exception("%s raised an exception that cannot be read", name)


def _when_done(futures: list[AnyFuture], then: Callable[[], None]) -> None:
    running = [future for future in futures if not future.done()]
    if not running:
        then()
        return
    first, *rest = running

    def watch() -> None:
        first.add_done_callback(lambda _: _when_done(rest, then))

    if isinstance(first, asyncio.Future):
        _call_soon(first.get_loop(), watch)
    else:
        watch()


def _fail(call: Call, error: BaseException, name: str) -> None:
    message = _storable(str(error))
    if isinstance(error, Refused):
        call.fail("refused_key" if error.of_key else "refused", message)
    elif isinstance(error, NotTaken):
        call.fail("not_taken", message, None, _retry_after(error))
    elif isinstance(error, Duplicate):
        call.fail("duplicate", message)
    elif isinstance(error, Pending):
        call.fail("pending", "it is pending", error.handle, _retry_after(error))
    elif isinstance(error, Paused | asyncio.CancelledError):
        call.fail("unknown", "it was cancelled")
    else:
        logger.error("%s raised an exception", name, exc_info=from_user_code(error))
        if isinstance(error, Permanent):
            call.fail("permanent", message)
        else:
            kind = "permanent" if isinstance(error, UsageError) else "unknown"
            call.fail(kind, f"{type(error).__name__}: {message}".removesuffix(": "))


def _storable(text: str) -> str:
    """A file name or a cut reply can hold half a surrogate pair, which is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _retry_after(error: NotTaken | Pending) -> float | None:
    if error.retry_after is None:
        return None
    try:
        return seconds(error.retry_after, "retry_after")
    except UsageError as fault:
        # The outcome stands, whatever the service's header held.
        logger.warning("%s", fault)
        return None


def from_user_code(error: BaseException) -> BaseException:
    """Drops this package's frames from the top of a traceback."""
    ours = (os.path.dirname(__file__) + os.sep, "<frozen importlib", importlib.__file__)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    return error.with_traceback(frames)
