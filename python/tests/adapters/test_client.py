import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date

import httpx
import pytest

import onceward

from .bank import DECLINED, GATED, PATIENCE, SMALL, STUCK, LocalServer, QuietHandler
from .chat import refund
from .places import FINANCE_TOKEN, SHOP_TOKEN, Served


class AsyncForms:
    """Calls the async form of each method, each time on a new event loop."""

    def __init__(self, source):
        self._source = source

    def __getattr__(self, name):
        method = getattr(self._source, "wait_async" if name == "wait" else f"a{name}")
        return lambda *args, **options: asyncio.run(method(*args, **options))


@pytest.fixture(params=["sync", "async"])
def in_form(request):
    return AsyncForms if request.param == "async" else lambda source: source


@pytest.fixture
def source(place, in_form):
    return in_form(place.source)


@contextmanager
def proxy(server_url, faults):
    """Passes calls on, after it has met each of the first with a fault."""

    class Handler(QuietHandler):
        def do_GET(self):
            body = self.read()
            fault = faults.pop(0) if faults else None
            if isinstance(fault, int):
                return self.reply(fault, b"<html>", [("Retry-After", "0")])
            if fault == "come back tomorrow":
                return self.reply(429, {"detail": "too many calls"}, [("Retry-After", "86400")])
            reply = httpx.request(
                self.command,
                server_url + self.path,
                content=body,
                headers=dict(self.headers),
                timeout=PATIENCE,
            )
            if fault != "lose the reply":
                self.reply(reply.status_code, reply.content)

        do_POST = do_GET

    with LocalServer(Handler) as server:
        yield server.url
    assert faults == []


# These run on a Catalog too, which shows that the two are alike.


def test_tools_are_listed(source):
    listed = [(tool.name, tool.kind) for tool in source.tools()]
    assert listed == [("list_refunds", "repeatable"), ("refund", "effect"), ("tip", "effect")]


def test_an_action_waits_and_is_done(source, place, bank, order):
    action = source.submit(*refund(order, GATED), scope=order, note="It arrived broken")
    assert (action.state, action.over) == ("waiting", False)
    assert [request.role for request in action.requests] == ["finance"]
    assert source.submit(*refund(order, GATED), scope=order).id == action.id
    assert source.action(action.id) == action
    assert source.wait(action.id, timeout=0.05) == action

    place.answer(action, {"approved": True})
    done = source.wait(action.id)
    assert (done.state, done.data["receipt"]) == ("done", f"receipt-{order}")
    with pytest.raises(onceward.Conflict):
        source.retry(action.id)
    assert bank.paid(order) == [GATED]


def test_a_cancelled_action_can_be_retried(source, order):
    action = source.submit(*refund(order, GATED))
    assert source.cancel(action.id).state == "cancelled"
    assert source.retry(action.id).state == "waiting"


def test_proposing_starts_nothing_without_a_person(source, bank, order):
    assert source.propose(*refund(order, SMALL)) is None
    assert source.propose(*refund(order, GATED)).state == "waiting"
    assert bank.paid(order) == []


def test_values_are_turned_into_json(source):
    action = source.submit("list_refunds", {"order_id": date(2026, 3, 2)})
    assert action.args == {"order_id": "2026-03-02"}


def test_bad_calls_raise(source, order):
    with pytest.raises(onceward.InvalidInput, match="refunds"):
        source.submit("refunds")
    with pytest.raises(onceward.InvalidInput, match="cents"):
        source.submit(*refund(order, "a lot"))
    for value in [float("nan"), object()]:
        with pytest.raises(onceward.InvalidInput):
            source.submit(*refund(order, value))
    for id in ["", "..", "propose", "../tools", "a?b"]:
        with pytest.raises(onceward.NotFound):
            source.action(id)


# These are about HTTP.


def test_the_token_is_the_user(client, in_form, order):
    action = client.source.submit(*refund(order, GATED))
    assert action.url.startswith(client.url + "/")
    answer = (action.requests[0].id, {"approved": True})
    shop = in_form(client.source)
    with pytest.raises(onceward.Forbidden):
        shop.answer(*answer)
    with pytest.raises(onceward.UsageError, match="that person's token"):
        shop.answer(*answer, user=onceward.User("finance-1", roles=["finance"]))
    with pytest.raises(onceward.Forbidden):
        in_form(onceward.Client(client.url, "a-wrong-token")).answer(*answer)
    in_form(onceward.Client(client.url + "/api/v1/", lambda: FINANCE_TOKEN)).answer(*answer)
    assert action.wait(PATIENCE).state == "done"


def test_a_call_is_repeated_until_it_gets_through(client, in_form, bank, order):
    with proxy(client.url, [502, "lose the reply", 429]) as url:
        action = in_form(onceward.Client(url, SHOP_TOKEN)).submit(*refund(order, SMALL))
    assert action.state == "done"
    assert bank.paid(order) == [SMALL]


def test_a_retry_whose_reply_is_lost_is_one_retry(client, in_form, order):
    action = client.source.submit(*refund(order, DECLINED))
    with proxy(client.url, ["lose the reply"]) as url:
        assert in_form(onceward.Client(url, SHOP_TOKEN)).retry(action.id).state == "refused"
    events = httpx.get(
        f"{client.url}/api/v1/threads/{action.thread_id}/events",
        headers={"Authorization": f"Bearer {SHOP_TOKEN}"},
    )
    assert [event["type"] for event in events.json()["items"]].count("effect_intent") == 2


@pytest.mark.parametrize(
    ("fault", "words"), [("come back tomorrow", "too many calls"), (200, "is not JSON")]
)
def test_it_gives_up_with_the_cause(client, in_form, fault, words):
    with proxy(client.url, [fault]) as url, pytest.raises(onceward.Unavailable, match=words):
        in_form(onceward.Client(url, SHOP_TOKEN)).tools()


def test_a_wait_outlasts_a_server_that_is_killed_in_mid_payment(in_form, tmp_path, bank, order):
    server = Served(tmp_path, bank.url)
    server.start()
    reads = threading.Semaphore(0)

    def token():
        reads.release()
        return SHOP_TOKEN

    try:
        bank.is_stuck.clear()
        action = server.source.submit(*refund(order, STUCK), wait=0)
        assert action.state == "running"
        with ThreadPoolExecutor() as pool:
            impatient = in_form(onceward.Client(server.url, token, retry_for=0))
            waiting = pool.submit(impatient.wait, action.id, PATIENCE)
            assert bank.is_stuck.wait(PATIENCE)
            assert reads.acquire(timeout=PATIENCE) and reads.acquire(timeout=PATIENCE)
            server.stop()
            with pytest.raises(onceward.Unavailable, match="ConnectError"):
                in_form(onceward.Client(server.url, SHOP_TOKEN, retry_for=0)).tools()
            server.start()
            assert waiting.result().state == "done"
    finally:
        server.stop()
    assert bank.paid(order) == [STUCK]


def test_equal_calls_at_once_are_one_action(client, bank, order):
    async def submit_many():
        async with onceward.Client(client.url, SHOP_TOKEN) as shop:
            return await asyncio.gather(*(shop.asubmit(*refund(order, SMALL)) for _ in range(20)))

    assert len({(action.id, action.state) for action in asyncio.run(submit_many())}) == 1
    assert bank.paid(order) == [SMALL]


def test_a_forked_process_has_its_own_connections(client):
    script = """
import os, sys, onceward
shop = onceward.Client(*sys.argv[1:])
shop.tools()
child = os.fork()
order = f"order-{child}"
for _ in range(20):
    assert shop.submit("list_refunds", {"order_id": order}).args == {"order_id": order}
sys.exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", script, client.url, SHOP_TOKEN]
    subprocess.run(command, check=True, timeout=PATIENCE)


def test_misuse_names_the_fix_and_no_secret(client):
    for url in ["127.0.0.1:8000", "ftp://127.0.0.1", "http://shop:secret@127.0.0.1", None]:
        with pytest.raises(onceward.UsageError, match="the server's address") as error:
            onceward.Client(url, SHOP_TOKEN)
        assert "secret" not in str(error.value)
    for token in ["", "secret\n", "Bearer secret", None]:
        with pytest.raises(onceward.UsageError, match="visible ASCII") as error:
            onceward.Client(client.url, token)
        assert "secret" not in str(error.value)
    with onceward.Client(client.url, SHOP_TOKEN) as shop:
        assert SHOP_TOKEN not in repr(shop)
    with pytest.raises(onceward.UsageError, match="closed"):
        shop.tools()


def test_frameworks_are_optional():
    script = """
import importlib, sys, onceward
packages = {"langchain", "langgraph", "agents", "pydantic_ai", "crewai"}
assert not (packages | {"httpx"}) & set(sys.modules)

class Missing:
    def find_spec(self, name, *_):
        if name in packages:
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Missing())
for adapter in ["langgraph", "openai_agents", "pydantic_ai", "crewai"]:
    try:
        importlib.import_module(f"onceward.{adapter}")
    except ImportError as error:
        print(str(error).split()[-1])
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    extras = ["langgraph", "openai-agents", "pydantic-ai", "crewai"]
    assert output.split() == [f"'onceward[{extra}]'" for extra in extras]
