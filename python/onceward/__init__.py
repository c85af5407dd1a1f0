"""A runtime for AI agents that take actions nobody can take back."""

from typing import TYPE_CHECKING

from ._actions import (
    Action,
    ActionSource,
    ActionState,
    Duration,
    Request,
    StepRecord,
    StepState,
    ToolSpec,
    User,
)
from ._agents import Agent, ReactAgent, Summarizer, agent
from ._approval import Approval
from ._budgets import Budget
from ._catalog import Catalog
from ._context import Attempt, Context, Done, Doubt, Intent, PastAttempt, PastLookUp, Turn
from ._counts import BudgetCount, Charge, Rejection
from ._effects import Effect, effect
from ._errors import (
    Conflict,
    Duplicate,
    Forbidden,
    InvalidInput,
    NotFound,
    NotTaken,
    OncewardError,
    Pending,
    Permanent,
    QueueFull,
    Refused,
    Unavailable,
    UsageError,
)
from ._graph import (
    EffectStep,
    Graph,
    ModelStep,
    ParallelStep,
    RequestStep,
    SleepStep,
    Step,
    ToolStep,
)
from ._models import CallResult, FunctionModel, Message, Model, ModelRequest, Prompt
from ._native import __version__
from ._schema import FromIntend
from ._sequences import Sequence, sequence
from ._threads import EffectRecord, Thread, TurnOptions
from ._tools import Repeatable, Tool, repeatable
from ._trace import EffectResult, Event, Handoff, ModelOutput, ToolCall, ToolOutput, Trace
from ._tree import ChildThread, OnBusy, Parent
from ._updates import Delta, Progress, Reset, State, Update, Updates

if TYPE_CHECKING:
    from ._client import Client
else:

    def __getattr__(name: str) -> object:
        # httpx is slow to import, and only a client needs it.
        if name == "Client":
            from ._client import Client

            return Client
        raise AttributeError(f"module 'onceward' has no attribute {name!r}")


__all__ = [
    "Action",
    "ActionSource",
    "ActionState",
    "Agent",
    "Approval",
    "Attempt",
    "Budget",
    "BudgetCount",
    "CallResult",
    "Catalog",
    "Charge",
    "ChildThread",
    "Client",
    "Conflict",
    "Context",
    "Delta",
    "Done",
    "Doubt",
    "Duplicate",
    "Duration",
    "Effect",
    "EffectRecord",
    "EffectResult",
    "EffectStep",
    "Event",
    "Forbidden",
    "FromIntend",
    "FunctionModel",
    "Graph",
    "Handoff",
    "Intent",
    "InvalidInput",
    "Message",
    "Model",
    "ModelOutput",
    "ModelRequest",
    "ModelStep",
    "NotFound",
    "NotTaken",
    "OnBusy",
    "OncewardError",
    "ParallelStep",
    "Parent",
    "PastAttempt",
    "PastLookUp",
    "Pending",
    "Permanent",
    "Progress",
    "Prompt",
    "QueueFull",
    "ReactAgent",
    "Refused",
    "Rejection",
    "Repeatable",
    "Request",
    "RequestStep",
    "Reset",
    "Sequence",
    "SleepStep",
    "State",
    "Step",
    "StepRecord",
    "StepState",
    "Summarizer",
    "Thread",
    "Tool",
    "ToolCall",
    "ToolOutput",
    "ToolSpec",
    "ToolStep",
    "Trace",
    "Turn",
    "TurnOptions",
    "Unavailable",
    "Update",
    "Updates",
    "UsageError",
    "User",
    "__version__",
    "agent",
    "effect",
    "repeatable",
    "sequence",
]
