"""Parts for testing agents: a scripted model, a fake bank and the crash test."""

from ._bank import FakeBank, Fault, Payment
from ._crash import CrashReport, CrashTest, FakeService
from ._scripted import ScriptedModel

__all__ = [
    "CrashReport",
    "CrashTest",
    "FakeBank",
    "FakeService",
    "Fault",
    "Payment",
    "ScriptedModel",
]
