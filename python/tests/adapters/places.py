"""The two places where actions run, with the same tools: in this process, and on a server."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import onceward

from .bank import PATIENCE

SHOP_TOKEN = "a-token-for-the-shop"
FINANCE_TOKEN = "a-token-for-finance"


def open_catalog(folder, bank_url):
    opener = build_opener(ProxyHandler({}))

    def fetch(query="", payment=None):
        body = None if payment is None else json.dumps(payment).encode()
        with opener.open(f"{bank_url}/refunds{query}", body) as reply:
            return json.load(reply)

    @onceward.repeatable
    def list_refunds(order_id: str) -> dict:
        """List an order's refunds."""
        return fetch(f"?order_id={order_id}")

    # It has no business key, so only the identity of its action keeps it from being paid twice.
    @onceward.effect(
        approval=onceward.Approval(role="finance", when=lambda args: args["cents"] > 5000)
    )
    def refund(attempt: onceward.Attempt, order_id: str, cents: int) -> dict:
        """Refund an order."""
        payment = {"order_id": order_id, "cents": cents, "reference": attempt.idempotency_key}
        try:
            return fetch(payment=payment)
        except HTTPError as error:
            if error.code == 402:
                raise onceward.Refused("the card was declined") from None
            raise

    @refund.look_up
    def find_refund(attempt: onceward.Attempt) -> dict | None:
        found = fetch(f"?reference={attempt.idempotency_key}")["data"]
        return found[0] if found else None

    @onceward.effect
    def tip(order_id: str, cents: int) -> dict:
        """Pay a tip, with no gate."""
        return fetch(payment={"order_id": order_id, "cents": cents})

    url = f"sqlite://{folder}/catalog.db"
    return onceward.Catalog(url, tools=[list_refunds, refund, tip], lease="2s")


class Place:
    """`source` is what an agent uses. It is there between `start` and `stop`."""

    def __init__(self, folder, bank_url):
        self.folder = folder
        self.bank_url = bank_url
        self.source = None

    def approve(self, action):
        self.answer(action, {"approved": True})
        return action.wait(PATIENCE)

    def reject(self, action, reason):
        self.answer(action, {"approved": False, "reason": reason})
        return action.wait(PATIENCE)


class Embedded(Place):
    def start(self):
        self.source = open_catalog(self.folder, self.bank_url).__enter__()

    def stop(self):
        if self.source is not None:
            self.source.__exit__(None, None, None)
            self.source = None

    def answer(self, action, value):
        finance = onceward.User("finance-1", roles=["finance"])
        self.source.answer(action.requests[0].id, value, user=finance)

    def hand_over(self):
        """Leaves the actions to a child process, and gives the child's server, if any."""
        self.stop()
        return ""


class Served(Place):
    url = "http://127.0.0.1:0"

    def start(self):
        config = Path(__file__).with_name("server.toml")
        log = self.folder / "server.log"
        listen = self.url.removeprefix("http://")
        command = ["onceward", "serve", "--config", config, "--listen", listen]
        with log.open("w") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command],
                env={**os.environ, "FOLDER": str(self.folder), "BANK": self.bank_url},
                stderr=stderr,
            )
        deadline = time.monotonic() + PATIENCE
        while not (address := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        self.url = address[0]
        self.source = self.source or onceward.Client(self.url, SHOP_TOKEN)

    def stop(self):
        """Kills the server with SIGKILL. `start` brings it back at the same address."""
        self.process.kill()
        self.process.wait()

    def answer(self, action, value):
        with onceward.Client(self.url, FINANCE_TOKEN) as finance:
            finance.answer(action.requests[0].id, value)

    def hand_over(self):
        return self.url
