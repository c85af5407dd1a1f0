"""What Onceward raises, and what your functions raise to say how they ended."""

from __future__ import annotations

from datetime import timedelta
from typing import Any


class OncewardError(Exception):
    """A call was refused. An action that waits, is in doubt or was rejected is never an error."""


class UsageError(OncewardError, TypeError):
    """The program uses Onceward in a way that cannot work. The message names the fix."""


class InvalidInput(OncewardError, ValueError):
    """There is no such tool, or a value does not fit its schema. Nothing was recorded."""


class NotFound(OncewardError, LookupError):
    """There is no such action, request or thread."""


class Conflict(OncewardError):
    """The action, request or thread is in a state that does not allow this."""


class QueueFull(Conflict):
    """As many inputs wait for the thread as may. This one was not recorded."""


class Forbidden(OncewardError):
    """This user may not do that."""


class Unavailable(OncewardError):
    """The store or the server is out of reach. A write may have been recorded all the same."""


class Refused(Exception):
    """The service did nothing, and that is final, as with a declined card.

    From `intend`, it means that the action must not happen. A refusal settles nothing while an
    earlier attempt is in doubt, unless `of_key` says that it is the service's verdict on the
    idempotency key, such as a replayed decline.
    """

    def __init__(self, reason: str = "no reason was given", *, of_key: bool = False) -> None:
        super().__init__(reason)
        self.of_key = of_key


class NotTaken(Exception):
    """The request never left, or was turned away unread. It is tried again with backoff."""

    def __init__(
        self,
        reason: str = "no reason was given",
        *,
        retry_after: str | float | timedelta | None = None,
    ) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Duplicate(Exception):
    """The service turned the attempt away as a repeat, so the outcome is unknown.

    It is looked up, and only a person sends it again, since the service's guard may lapse.
    """


class Pending(Exception):
    """The service accepted the action and has not finished. It is never sent again.

    Look-ups read `handle` as `attempt.pending`.
    """

    def __init__(
        self, handle: Any = None, *, retry_after: str | float | timedelta | None = None
    ) -> None:
        super().__init__(handle)
        self.handle = handle
        self.retry_after = retry_after


class Permanent(Exception):
    """A fault in `intend` or a step that another try will not mend, so none is made."""
