"""The release serves customers while this version migrates its store, and then takes over."""

import collections
import contextlib
import http.client
import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from rig import CURRENT, RELEASED, expect, until
from services import Services

TOKEN = "a-token-for-the-upgrade-trial-0123456789"
CUSTOMERS = 12
TIMEOUT_SECONDS = 5
CONFIG = """
lease = "3s"

[limits]
calls_per_minute = 1000000

[[auth.tokens]]
token = "${TOKEN}"
user = "customer-1"

[models.main]
api = "openai-chat"
name = "mock"
base_url = "${SERVICES}/v1"

[agents.billing]
model = "main"
system = "Charge the order."
tools = ["charge"]

[tools.charge]
kind = "effect"
description = "Charge an order."
parameters = { type = "object", properties = { order = { type = "string" } }, required = ["order"] }
key = "{{ args.order }}"
timeout = "${TIMEOUT}"
request.method = "POST"
request.url = "${SERVICES}/charges"
request.json = { order = "{{ args.order }}", reference = "{{ idempotency_key }}", sender = "${SENDER}" }
recovery.settle = "2s"
recovery.look_up.request = { method = "GET", url = "${SERVICES}/charges/{{ idempotency_key }}" }
recovery.look_up.done_when = "status == 200"
recovery.look_up.absent_when = "status == 404"
"""


class Server:
    def __init__(self, store, binary, env):
        self.log = store.folder / f"{store.name}-{env['SENDER']}.log"
        with self.log.open("w") as log:
            self.process = store.start(binary, "serve", "--listen", "127.0.0.1:0", env=env, stderr=log)

    def wait_for_port(self):
        def port():
            log = self.log.read_text()
            expect(self.process.poll() is None, f"the server ended: {log}")
            return re.search(r'"url":"http://127.0.0.1:(\d+)', log)

        self.port = int(until("the server listens", port)[1])

    def order(self, order):
        """Starts a thread that charges the order, and returns the reply's status."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
            body = json.dumps({"agent": "billing", "input": order})
            connection.request("POST", "/api/v1/threads?wait=5s", body, headers)
            return connection.getresponse().status

    def close(self):
        self.process.kill()
        self.process.wait()


class Customers:
    """They keep ordering from one server, whatever it answers."""

    def __init__(self, server):
        self.replies = []
        self.numbers = itertools.count()
        self.stop = threading.Event()
        self.threads = [threading.Thread(target=self.shop, args=[server]) for _ in range(CUSTOMERS)]
        for thread in self.threads:
            thread.start()

    def shop(self, server):
        while not self.stop.is_set():
            order = f"order-{next(self.numbers)}"
            began = time.monotonic()
            status = server.order(order)
            self.replies.append((order, began, status))
            if status >= 300:
                self.stop.wait(1)

    def close(self):
        self.stop.set()
        for thread in self.threads:
            thread.join()


def rows(store):
    tables = ["threads", "events", "effects"]
    return [store.sql(f"SELECT * FROM {table} ORDER BY 1, 2") for table in tables]


def run(store):
    with contextlib.ExitStack() as stack:
        services = stack.enter_context(Services())
        stack.callback(services.shutdown)
        store.configure(CONFIG)
        env = {"TOKEN": TOKEN, "SERVICES": services.url, "TIMEOUT": f"{TIMEOUT_SECONDS}s", "SENDER": "old"}

        def serve(binary, sender):
            server = Server(store, binary, {**env, "SENDER": sender})
            stack.callback(server.close)
            server.wait_for_port()
            return server

        def pays_more():
            wanted = len(services.payments) + 40
            until("the release pays", lambda: len(services.payments) >= wanted)

        old = serve(RELEASED, "old")
        customers = stack.enter_context(contextlib.closing(Customers(old)))
        pays_more()
        for command in ["check", "threads", "hold"]:
            _, output = store.run(CURRENT, command, env=env)
            expect("a migration is due" in output, f"`{command}` says that a migration is due: {output}")
        expect(store.format() == 1, "looking does not migrate")
        pays_more()

        store.must_run(CURRENT, "migrate")
        migrated = time.monotonic()
        frozen = rows(store)
        claimed = {key for (key,) in store.sql("SELECT key FROM effects")}
        in_flight = store.number("SELECT count(*) FROM effects WHERE state = 'sending'")
        expect(in_flight > 0, "the migration met attempts in flight")
        # Every attempt and lease of the release ends in this time, so it tries to record and to retake them.
        time.sleep(2 * TIMEOUT_SECONDS)
        expect(old.process.poll() is None, "the release is still running")
        expect(rows(store) == frozen, "the release writes nothing after the migration")
        expect(store.number("SELECT count(*) FROM threads WHERE state = 'failed'") == 0, "no thread is failed")
        expect(store.FENCED in old.log.read_text(), "the release logs why")
        code, output = store.run(RELEASED, "threads")
        expect(code != 0 and "a newer Onceward" in output, f"the release refuses the store: {output}")

        new = serve(CURRENT, "new")
        unfinished = "SELECT count(*) FROM threads WHERE state <> 'finished'"
        until("this version finishes the release's threads", lambda: store.number(unfinished) == 0)
        customers.close()
        refused = [status for _, began, status in customers.replies if began > migrated]
        expect(refused and min(refused) >= 500, f"the release accepts no order after the migration: {refused}")
        paid = {payment.order for payment in services.payments}
        accepted = {order for order, _, status in customers.replies if status < 300}
        expect(accepted <= paid, f"every accepted order is paid: {accepted - paid}")

        orders = [order for order, _, _ in customers.replies]
        with ThreadPoolExecutor(CUSTOMERS) as pool:
            expect(max(pool.map(new.order, orders)) < 300, "this version accepts every order again")
        until("every thread finishes", lambda: store.number(unfinished) == 0)
        times_paid = collections.Counter(payment.order for payment in services.payments)
        expect(times_paid == collections.Counter(orders), "every order is paid once")
        by_old = [payment for payment in services.payments if payment.sender == "old"]
        expect({payment.order for payment in by_old} <= claimed, "the release sent only what it had recorded")
        late = sum(payment.time > migrated for payment in by_old)
        print(
            f"  under load: {len(orders)} orders, each paid once, {len(by_old)} of them by the release. "
            f"{in_flight} were in flight at the migration, of which {late} reached the bank after it."
        )
