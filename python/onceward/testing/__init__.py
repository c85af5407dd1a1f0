"""Parts for testing agents: a scripted model, a fake bank, the crash test, cases and replays."""

from ._bank import FakeBank, Fault, Payment
from ._cases import CaseReport, CasesFailed, arun_cases, run_cases
from ._crash import CrashReport, CrashTest, FakeService
from ._replay import Difference, Estimate, Replay, Replayed
from ._scripted import ScriptedModel

__all__ = [
    "CaseReport",
    "CasesFailed",
    "CrashReport",
    "CrashTest",
    "Difference",
    "Estimate",
    "FakeBank",
    "FakeService",
    "Fault",
    "Payment",
    "Replay",
    "Replayed",
    "ScriptedModel",
    "arun_cases",
    "run_cases",
]
