"""One conversation with an agent, the same for every framework, and its fake model.

Run as a module, it is the process that a test kills.
"""

import importlib
import json
import sys
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import onceward

from .places import SHOP_TOKEN, open_catalog


def refund(order, cents):
    return ["refund", {"order_id": order, "cents": cents}]


def calls_for(message):
    """The fake model makes the calls that a user's message lists, each time with new ids."""
    return [(f"call-{uuid.uuid4().hex}", tool, args) for tool, args in json.loads(message)]


def reply_to(results):
    """With no call to make, the fake model repeats every tool result in its history."""
    return json.dumps(list(results))


@dataclass
class Turn:
    open: list
    """The actions that the host should wait for."""
    read: list | None
    """The tool results that the model has read, or None if the run is paused."""


class Chat:
    """Keeps all of its state in `folder`, so that another process can go on with it."""

    can_pause = True

    def __init__(self, source, folder, **options):
        self.source = source
        self.folder = folder
        self.options = options
        self.id = f"chat-{uuid.uuid5(uuid.NAMESPACE_URL, str(folder))}"

    def ask(self, *calls):
        """Sends the first message."""
        raise NotImplementedError

    def resume(self):
        """Resumes in the way that the docs show."""
        raise NotImplementedError

    def resume_approved(self):
        """Resumes with the framework's own approval."""
        return self.resume()

    def resume_old_state(self):
        """Resumes from the pause again, after the run has gone past it."""
        return self.resume()

    def recover(self, *calls):
        """Goes on after the process was killed in `ask`."""
        return self.ask(*calls)

    def write_again(self, *calls):
        """Sends another message, and withdraws what the run is paused for."""
        raise NotImplementedError


def main(module, name, folder, bank_url, server_url, call):
    chat_type = getattr(importlib.import_module(module), name)
    with ExitStack() as stack:
        if server_url:
            source = onceward.Client(server_url, SHOP_TOKEN)
        else:
            source = stack.enter_context(open_catalog(folder, bank_url))
        chat_type(source, Path(folder)).ask(json.loads(call))


if __name__ == "__main__":
    main(*sys.argv[1:])
