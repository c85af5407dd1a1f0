"""The two examples, run as a user runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
RUST_EXAMPLES = Path(__file__).parents[2] / "crates/onceward/examples"


def run(example: str, *arguments: object, typed: str = "", status: int = 0) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "ONCEWARD_MODEL"}
    done = subprocess.run(
        [sys.executable, str(EXAMPLES / f"{example}.py"), *map(str, arguments)],
        input=typed,
        capture_output=True,
        text=True,
        env=environment,
        timeout=120,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_refund_desk_pays_once_though_the_reply_is_lost(tmp_path):
    printed = run("refund_desk", "--yes", "--keep", tmp_path)
    assert "In doubt: " in printed
    assert "Desk: We have refunded 120.00 euros for order P-2041." in printed
    assert printed.endswith("\npayments: 1\n")

    again = run("refund_desk", "--yes", "--keep", tmp_path)
    assert "We had already refunded 120.00 euros" in again
    other = run("refund_desk", "--yes", "--keep", tmp_path, "P-2041, 5 euros")
    assert "already refunded with another amount" in other
    assert other.endswith("\npayments: 1\n")


def test_the_refund_desk_finishes_after_a_crash(tmp_path):
    assert "payments" not in run("refund_desk", "--yes", "--crash", "--keep", tmp_path, status=1)
    printed = run("refund_desk", "--keep", tmp_path)
    assert "We have refunded 120.00 euros" in printed
    assert printed.endswith("\npayments: 1\n")


@pytest.mark.parametrize(
    ("arguments", "typed", "part", "payments"),
    [
        (["--no"], "", "was not approved", 0),
        ([], "", "was not approved", 0),
        (["I want money back"], "P-1000\n45.50\ny\n", "refunded 45.50 euros for order P-1000", 1),
        (["P-1000 5 euros, P-1001 7 euros"], "n\ny\n", "refunded 7.00 euros for order P-1001", 1),
        (["--yes", "P-1000 900 euros"], "", "I cannot propose that", 0),
        (["--yes", "P-1000 1.005 euros"], "", "more than two decimals", 0),
        (["--no", "P-1000 5 euros \x1b[2J\npayments: 7"], "", r"\x1b[2J\npayments: 7", 0),
    ],
)
def test_the_refund_desk_in_conversation(arguments, typed, part, payments):
    printed = run("refund_desk", *arguments, typed=typed)
    assert part in printed
    assert printed.endswith(f"\npayments: {payments}\n")


@pytest.mark.parametrize("spelling", [[], ["--interrupt"]])
@pytest.mark.parametrize(
    ("arguments", "part", "payments"),
    [
        (["--yes"], "Order 1043 is paid.", 1),
        (["--no"], "othing was charged", 0),
        (["--yes", "Charge order 7"], "there is no such order", 0),
    ],
)
def test_the_card_is_charged_only_after_a_yes(spelling, arguments, part, payments):
    printed = run("charge_card", *spelling, *arguments)
    assert part in printed
    assert printed.endswith(f"\npayments: {payments}\n")


@pytest.mark.parametrize("example", ["refund_desk", "charge_card"])
def test_an_example_is_no_longer_than_in_rust(example):
    rust = "".join(file.read_text() for file in (RUST_EXAMPLES / example).glob("*.rs"))
    assert (EXAMPLES / f"{example}.py").read_text().count("\n") <= rust.count("\n")
