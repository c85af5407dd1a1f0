"""The terminal and the choice of a model, for both examples."""

import argparse
import os
from collections.abc import Callable

from onceward import FunctionModel, Model, ModelOutput, ModelRequest


def command_line(description: str | None, text: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", nargs="?", default=text)
    ahead = parser.add_mutually_exclusive_group()
    ahead.add_argument("--yes", dest="answer", action="store_const", const=True, help="approve")
    ahead.add_argument("--no", dest="answer", action="store_const", const=False, help="decline")
    return parser


def choose_model(stand_in: Callable[[ModelRequest], str | ModelOutput]) -> Model:
    if name := os.environ.get("ONCEWARD_MODEL"):
        say(f"Using the model {name}.")
        return Model(name)
    say("Using an offline stand-in for the model. Set ONCEWARD_MODEL for a real one.")
    return FunctionModel(stand_in)


def say(text: str) -> None:
    print(printable(text), flush=True)


def printable(text: str) -> str:
    """A model's words must not move the cursor, or pose as a line of the program's own."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def ask(prompt: str) -> str:
    try:
        return input(f"{printable(prompt)} ").strip()
    except EOFError:
        print()
        return ""


def confirm(question: str, ahead: bool | None) -> bool:
    """Asks for a yes, unless a flag has answered ahead. Anything else is a no."""
    if ahead is None:
        return ask(f"{question} [y/N]").lower() in ("y", "yes")
    say(f"{question} [y/N] {'y' if ahead else 'n'}")
    return ahead
