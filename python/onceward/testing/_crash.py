"""The crash test: one conversation, played again and again with a crash at each point in turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from .. import _native
from .._bridge import Host, block, finish
from .._catalog import Catalog
from .._context import Turn
from .._engine import Servable
from .._errors import UsageError


class FakeService(Protocol):
    """A stand-in for the service that an agent acts on."""

    def calls(self) -> Sequence[str]:
        """One line for each call that took effect, such as "refund 4500 for P-2041".

        Leave out reads, and repeats that the real service would drop because of their key.
        """


S = TypeVar("S", bound=FakeService)


class CrashReport(AssertionError):
    """Why a crash test failed. Its text has each finding, the first ones with their traces."""

    def __init__(self, text: str, duplicates: Sequence[str] = ()) -> None:
        super().__init__(text)
        self.duplicates = list(duplicates)
        """The calls that some crash made reach the service once too often."""


class CrashTest(Generic[S]):
    """Plays a conversation once for each point at which its process can die.

    It fails if a crash makes a call reach the service twice, or loses one. Leases and timers cost
    no real time.

    Args:
        service: Makes a new service for each play, as `FakeBank` does.
        agent: Makes the agent from the service. Each process calls it anew, so that nothing in the
            agent's memory outlives a crash.
        resources: Makes `turn.resources` from the service and the turn.
    """

    def __init__(
        self,
        service: Callable[[], S],
        agent: Callable[[S], Servable],
        *,
        resources: Callable[[S, Turn], Any] | None = None,
    ) -> None:
        if not callable(service) or not callable(agent):
            raise UsageError(
                "a crash test makes its service and its agent anew for each play: write "
                "CrashTest(FakeBank, lambda bank: ReactAgent(…))"
            )
        self._service = service
        self._agent = agent
        self._resources = resources
        self._script: list[tuple[str, Any]] = []

    def send(self, input: Any) -> CrashTest[S]:
        """The user opens a turn with this input."""
        self._script.append(("send", input))
        return self

    def answer(self, value: Any) -> CrashTest[S]:
        """Someone who may do so answers the first open request. A quorum takes one per vote."""
        self._script.append(("answer", value))
        return self

    def approve(self) -> CrashTest[S]:
        """Answers a gate with `{"approved": True}`, and any other request with `True`."""
        self._script.append(("approve", None))
        return self

    def run(self) -> int:
        """Returns the number of crashes, or raises a `CrashReport`."""
        __tracebackhide__ = True
        plays = _Plays(self)
        return plays.conclude(block(plays.start()))

    async def arun(self) -> int:
        """As `run`."""
        __tracebackhide__ = True
        plays = _Plays(self)
        return plays.conclude(await finish(plays.start()))


class _Plays(Generic[S]):
    """Python's side of one run. The runtime plays, and asks here for each service and catalog."""

    def __init__(self, test: CrashTest[S]) -> None:
        self._test = test
        self._error: Exception | None = None

    def start(self) -> _native.Operation[_native.Played]:
        host = Host()
        return _native.crash_test(
            host.callback(lambda: self._keeping_errors(self._new_service)),
            host.callback(lambda: self._keeping_errors(self._new_catalog)),
            host.callback(lambda: self._keeping_errors(lambda: list(self._service.calls()))),
            self._test._script,
        )

    def conclude(self, played: _native.Played) -> int:
        __tracebackhide__ = True
        if played is None:
            raise self._error or UsageError("a service's `calls()` returns a list of str")
        crashes, report, duplicates = played
        if report is not None:
            raise CrashReport(report, duplicates)
        return crashes

    def _new_service(self) -> bool:
        self._service = self._test._service()
        return True

    def _new_catalog(self) -> _native.Catalog:
        service, resources = self._service, self._test._resources
        catalog = Catalog(
            "memory:",
            agents={"agent": self._test._agent(service)},
            resources=None if resources is None else lambda turn: resources(service, turn),
        )
        return catalog._engine.adopt(_native.Catalog.scratch())

    def _keeping_errors(self, function: Callable[[], object]) -> object:
        """None ends the plays, and the test then raises the error with its own traceback."""
        try:
            return function()
        except Exception as error:
            self._error = error
            return None
