"""A runtime for AI agents that take actions nobody can take back."""

from ._actions import Action, Actions, ActionState, Duration, Request, ToolSpec, User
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

__all__ = [
    "Action",
    "ActionState",
    "Actions",
    "Conflict",
    "Duration",
    "Forbidden",
    "InvalidInput",
    "NotFound",
    "NotTaken",
    "OncewardError",
    "Pending",
    "Permanent",
    "Refused",
    "Request",
    "ToolSpec",
    "Unavailable",
    "UsageError",
    "User",
]
