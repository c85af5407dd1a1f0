"""Graphs, their steps and routers, and agents that build one for each turn."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

import onceward
from onceward import (
    Approval,
    Attempt,
    Catalog,
    EffectStep,
    Graph,
    ModelOutput,
    ModelStep,
    ReactAgent,
    RequestStep,
    SleepStep,
    ToolOutput,
    ToolStep,
    Turn,
    User,
)
from onceward.testing import FakeBank, ScriptedModel

CLERK = User("clerk-1", roles=["clerk"])


class Claim(BaseModel):
    order: str
    cents: int


CLAIM = Claim(order="P-1", cents=4500)


def catalog_of(agent, **settings):
    return Catalog("memory:", agents={"agent": agent}, **settings)


def refund_effect(bank, **options):
    @onceward.effect(key="refund-{order}", **options)
    def refund(attempt: Attempt, order: str, cents: int):
        """Refund an order."""
        return bank.pay(attempt, cents)

    return refund


def claim_of(trace):
    return trace.input(Claim)


def test_plain_steps_record_text_data_or_nothing():
    async def count(context):
        return [ToolOutput(data=CLAIM), ModelOutput("Counted.", hidden=True)]

    def answer(context):
        (claim,) = context.trace.data("count", Claim)
        return ModelOutput(f"{claim.cents} for {context.turn.owner}", data={"ok": True})

    graph = (
        Graph("quiet")
        .node("quiet", lambda context: None)
        .node("count", count)
        .node("answer", answer)
        .edge("quiet", "count")
        .route("count", lambda trace: "answer" if trace.text is None else None, to=["answer"])
    )
    with catalog_of(graph) as catalog:
        thread = catalog.start("agent", "Go")
    assert (thread.text, thread.output()) == ("4500 for local", {"ok": True})
    trace = thread.trace
    assert str(trace).splitlines()[2:4] == ["2 ToolOutput count", "3 ModelOutput count"]
    assert (len(trace), trace[-1].kind, trace[1].actor) == (6, "Finished", "local")
    assert [reply.text for reply in trace.replies()] == ["Counted.", "4500 for local"]
    with pytest.raises(IndexError):
        trace[6]


def test_model_and_tool_steps_loop_by_a_router():
    @onceward.repeatable
    def double(number: int) -> int:
        """Double a number."""
        return 2 * number

    model = ScriptedModel([ModelOutput.call("double", number=21), "42."])
    graph = (
        Graph("model")
        .node("model", ModelStep(model, system="Count.", tools=[double]))
        .node("tools", ToolStep([double]))
        .route("model", lambda trace: "tools" if trace.calls_tools else None)
        .edge("tools", "model")
    )
    with catalog_of(graph) as catalog:
        thread = catalog.start("agent", "Double 21")
    assert (thread.text, thread.trace.data("tools", int)) == ("42.", [42])
    assert model.requests[0].system == "Count."


def bound_refund(bank, args):
    return (
        Graph("approve", input=Claim)
        .node("approve", RequestStep(role="clerk", showing=claim_of))
        .node("pay", EffectStep(refund_effect(bank), args=args, approved_at="approve"))
        .edge("approve", "pay")
    )


@pytest.mark.parametrize(("answer", "outcome", "paid"), [(True, "done", 1), (False, "rejected", 0)])
def test_an_effect_follows_the_request_that_it_is_bound_to(answer, outcome, paid):
    bank = FakeBank()
    with catalog_of(bound_refund(bank, claim_of)) as catalog:
        thread = catalog.start("agent", CLAIM)
        (request,) = thread.requests
        assert (request.role, request.value) == ("clerk", CLAIM.model_dump())
        assert thread.answer(request, answer, user=CLERK) == "finished"
    assert (thread.trace.answer("approve"), thread.trace.effect("pay").outcome) == (answer, outcome)
    assert len(bank.payments) == paid


def test_an_amount_that_the_request_did_not_show_is_asked_anew():
    bank = FakeBank()
    with catalog_of(bound_refund(bank, lambda trace: {"order": "P-1", "cents": 9})) as catalog:
        thread = catalog.start("agent", CLAIM)
        assert thread.answer(thread.requests[0], True, user=CLERK) == "waiting"
    assert (thread.requests[0].value["args"]["cents"], bank.payments) == (9, [])


def test_an_effect_node_keeps_the_effects_gate_edits_and_keys():
    bank = FakeBank()
    refund = refund_effect(bank, approval=Approval(role="clerk", editable=["cents"]))
    agents = {
        "node": Graph("pay", input=Claim).node("pay", EffectStep(refund, args=claim_of)),
        "tool": ReactAgent(
            ScriptedModel([ModelOutput.call("refund", order="P-1", cents=100), "Done."]),
            tools=[refund],
        ),
    }
    with Catalog("memory:", agents=agents) as catalog:
        thread = catalog.start("node", CLAIM)
        edit = {"approved": True, "args": {"cents": 100}}
        assert thread.answer(thread.requests[0], edit, user=CLERK) == "finished"
        assert thread.trace.effect("pay").args == {"order": "P-1", "cents": 100}
        assert catalog.start("tool", "Refund P-1").state == "finished"
    assert [payment.amount_cents for payment in bank.payments] == [100]


def test_an_effect_node_can_get_its_arguments_from_intend():
    bank = FakeBank()
    refund = refund_effect(bank)

    @refund.intend
    def from_input(context: onceward.Context):
        return onceward.Intent(context.trace.input())

    with catalog_of(Graph("pay", input=Claim).node("pay", EffectStep(refund))) as catalog:
        assert catalog.start("agent", CLAIM).trace.effect("pay").data["key"] == "refund-P-1"


def test_a_request_takes_a_typed_answer_and_a_step_can_interrupt():
    def confirm(context):
        claim = context.trace.answer("ask", Claim)
        return f"{claim.order}: {context.interrupt('Sure?', value=claim, expects=bool)}"

    graph = (
        Graph("ask")
        .node("ask", RequestStep("Which order?", expects=Claim))
        .node("confirm", confirm)
        .edge("ask", "confirm")
    )
    with catalog_of(graph) as catalog:
        thread = catalog.start("agent", "Refund")
        with pytest.raises(onceward.InvalidInput):
            thread.answer(thread.requests[0], {"order": "P-1"})
        assert thread.answer(thread.requests[0], CLAIM) == "waiting"
        thread.answer(thread.requests[0], False)
    assert thread.text == "P-1: False"


def test_a_worker_wakes_a_sleeping_thread():
    graph = (
        Graph("nap", input=float)
        .node("nap", SleepStep(lambda trace: trace.input()))
        .node("sleep", SleepStep("7d"))
        .edge("nap", "sleep")
    )
    with catalog_of(graph) as catalog:
        thread = catalog.start("agent", 0.05)
        wait_until(lambda: thread.refresh() == "sleeping" and thread.trace.events("sleep"))
        assert thread.resume() == "sleeping"
    assert (thread.wake_at - thread.trace[-1].time).days == 7


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_an_agent_builds_each_turns_graph_from_its_input_and_model():
    @onceward.agent(models=[ScriptedModel(["A"], name="a"), ScriptedModel(["B"], name="b")])
    def desk(turn: Turn, claim: Claim) -> Graph:
        if claim.cents < 0:
            raise ValueError("no debts")
        if claim.cents > 5000:
            return Graph("ask").node("ask", RequestStep(f"{turn.resources}: {claim.order}?"))
        return Graph("model").node("model", ModelStep(turn.model))

    with catalog_of(desk, resources=lambda turn: turn.tenant) as catalog:
        assert catalog.start("agent", CLAIM).text == "A"
        assert catalog.start("agent", CLAIM, model="b").text == "B"
        thread = catalog.start("agent", {"order": "P-2", "cents": 9000})
        assert thread.requests[0].message == "default: P-2?"
        assert thread.answer(thread.requests[0], True) == "finished"
        with pytest.raises(onceward.OncewardError, match="no debts"):
            thread.send({"order": "P-2", "cents": -1})
        assert thread.refresh() == "finished"


@pytest.mark.parametrize(
    ("step", "router", "failure"),
    [
        (lambda context: 1 / 0, lambda trace: None, "ZeroDivisionError"),
        (lambda context: {"a": 1}, lambda trace: None, "ToolOutput(data="),
        (lambda context: "Hi", lambda trace: {}["missing"], "KeyError"),
        (lambda context: "Hi", lambda trace: True, "a router returns"),
        (lambda context: "Hi", lambda trace: "nowhere", "`nowhere`"),
    ],
)
def test_a_faulty_step_or_router_fails_its_thread_in_words(step, router, failure, capfd):
    with catalog_of(Graph("one").node("one", step).route("one", router), worker=False) as catalog:
        thread = catalog.start("agent", "Go")
    assert (thread.state, thread.text) == ("failed", None)
    assert failure in thread.failure
    assert "panicked" not in capfd.readouterr().err + thread.failure


def test_blocked_routers_stall_neither_leases_nor_other_threads(tmp_path):
    """More routers wait than the runtime has threads, while a second catalog looks for work."""
    count = 4 * os.cpu_count()
    waiting, may_go_on, runs = threading.Semaphore(0), threading.Event(), []

    def router(trace):
        waiting.release()
        may_go_on.wait(60)

    def step(context):
        runs.append(context.turn.thread_id)

    agents = {
        "slow": Graph("one").node("one", step).route("one", router),
        "quick": Graph("one").node("one", lambda context: "Done."),
    }
    url = f"sqlite://{tmp_path}/store.db"
    with (
        Catalog(url, agents=agents, lease="1s") as catalog,
        Catalog(url, agents=agents, lease="1s"),
        ThreadPoolExecutor(count) as pool,
    ):
        started = [pool.submit(catalog.start, "slow", "Go") for _ in range(count)]
        try:
            assert all(waiting.acquire(timeout=60) for _ in range(count))
            # Unlike time.sleep, this keeps the GIL, for three leases.
            ctypes.PyDLL(None).sleep(3)
            assert catalog.start("quick", "Go").text == "Done."
        finally:
            may_go_on.set()
        assert [thread.result().state for thread in started] == ["finished"] * count
    assert len(runs) == count


def noop(context):
    return None


def with_follow_up():
    first, second = refund_effect(FakeBank()), refund_effect(FakeBank(), name="mail")
    first.follow_up(second)(lambda done: done.args)
    return first


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda: Graph("a").node("b", noop), "which is no node"),
        (lambda: Graph("a").node("a", noop).node("b", noop), "nothing leads to node `b`"),
        (lambda: Graph("a").node("a", lambda: None), "one argument"),
        (lambda: Graph("a").node("a", refund_effect(FakeBank())), r"EffectStep\(refund\)"),
        (lambda: Graph("a").node("a", EffectStep(refund_effect(FakeBank()))), "args=lambda"),
        (lambda: Graph("a").node("a", ToolStep([with_follow_up()])), "has a follow-up"),
        (lambda: Graph("a").node("a", noop).edge("a", noop), r"\.route"),
        (lambda: Graph("a").node("a", SleepStep("soon")), "duration"),
        (lambda: Graph("a").node("a", RequestStep(quorum=2)), "needs a role"),
        (lambda: onceward.agent(noop), "takes the turn and the input"),
    ],
)
def test_misuse_names_its_fix(declare, fix):
    with pytest.raises(onceward.UsageError, match=fix), catalog_of(declare()):
        pass
