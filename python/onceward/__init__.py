"""A runtime for AI agents that take actions nobody can take back."""

from ._actions import Action, Actions, ActionState, Duration, Request, ToolSpec, User
from ._approval import Approval
from ._catalog import Catalog
from ._context import Attempt, Context, Done, Doubt, Intent, PastAttempt, PastLookUp, Turn
from ._effects import Effect, effect
from ._errors import (
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    NotTaken,
    OncewardError,
    Pending,
    Permanent,
    Refused,
    Unavailable,
    UsageError,
)
from ._native import __version__
from ._schema import FromIntend
from ._tools import Repeatable, Tool, repeatable

__all__ = [
    "Action",
    "ActionState",
    "Actions",
    "Approval",
    "Attempt",
    "Catalog",
    "Conflict",
    "Context",
    "Done",
    "Doubt",
    "Duration",
    "Effect",
    "Forbidden",
    "FromIntend",
    "Intent",
    "InvalidInput",
    "NotFound",
    "NotTaken",
    "OncewardError",
    "PastAttempt",
    "PastLookUp",
    "Pending",
    "Permanent",
    "Refused",
    "Repeatable",
    "Request",
    "Tool",
    "ToolSpec",
    "Turn",
    "Unavailable",
    "UsageError",
    "User",
    "__version__",
    "effect",
    "repeatable",
]
