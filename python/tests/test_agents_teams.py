"""Sub-agents, branches, handoffs, queues, background effects, facts and throttles."""

import asyncio
import itertools
import threading
import time
from datetime import datetime

import pytest
from pydantic import BaseModel, field_validator
from waiting import wait_until

import onceward
from onceward import (
    Attempt,
    Catalog,
    FunctionModel,
    Graph,
    ModelOutput,
    ParallelStep,
    ReactAgent,
    Tool,
    ToolCall,
    UsageError,
    User,
)
from onceward.testing import FakeBank, ScriptedModel

FINANCE = User("finance-1", roles=["finance"])
GATE = onceward.Approval(role="finance")
YES = {"approved": True}
REFUND = ModelOutput.call("refund", order=7)
ASK_CLERK = ModelOutput.call("clerk", input="Refund order 7")
CLERK = Tool.agent("clerk", "Refunds orders.")


def refund_tool(bank, **options):
    @onceward.effect(**options)
    def refund(attempt: Attempt, order: int):
        """Refund an order."""
        return bank.pay(attempt, 900)

    return refund


def team(bank, **options):
    clerk = ReactAgent(ScriptedModel([REFUND, "Refunded."]), tools=[refund_tool(bank, **options)])
    return {"lead": ReactAgent(ScriptedModel([ASK_CLERK, "Done."]), tools=[CLERK]), "clerk": clerk}


def saying(reply):
    return Graph("say").node("say", reply)


def asking(**options):
    """It waits for an answer in its first turn, and echoes its later inputs."""
    graph = Graph("echo", **options).node("echo", lambda context: context.trace.input())
    graph.node("ask", onceward.RequestStep())
    return graph.route("echo", lambda trace: "ask" if trace.turn == 1 else None)


def texts(thread):
    return [event.body["text"] for event in thread.trace if event.kind == "ModelOutput"]


def test_a_childs_request_is_answered_on_the_root():
    bank = FakeBank()
    with Catalog("memory:", agents=team(bank, approval=GATE)) as catalog:
        thread = catalog.start("lead", "Help", metadata={"ticket": 3})
        (request,) = thread.requests
        (known,) = thread.children
        assert (thread.state, thread.parent) == ("waiting", None)
        assert (known.name, known.state, known.background) == ("clerk", "waiting", False)
        assert thread.agent_asking(request) == "clerk"

        child = catalog.thread(known.id)
        parent = onceward.Parent(thread_id=thread.id, root_id=thread.id, background=False)
        assert child.parent == parent
        assert child.metadata == {"ticket": 3}
        assert [one.id for one in catalog.threads(top_level=True)] == [thread.id]
        with pytest.raises(onceward.Conflict, match=thread.id):
            child.send("Hurry")
        with pytest.raises(onceward.Forbidden):
            thread.answer(request, YES)

        assert thread.answer(request, YES, user=FINANCE) == "finished"
        assert (thread.trace.data("tools"), len(bank.payments)) == (["Refunded."], 1)
        assert {"Child", "ChildRequest", "ChildNews"} <= {event.kind for event in thread.trace}


def test_a_cancel_reaches_the_child():
    bank = FakeBank()
    with Catalog("memory:", agents=team(bank, approval=GATE)) as catalog:
        thread = catalog.start("lead", "Help")
        assert thread.cancel() == "cancelled"
        wait_until(lambda: catalog.thread(thread.children[0].id).state == "cancelled")
        assert (catalog.requests(), bank.payments) == ([], [])


def test_the_model_reads_why_a_typed_agent_refuses_its_input():
    class Claim(BaseModel):
        order: int

        @field_validator("order")
        @classmethod
        def is_known(cls, order):
            if order != 7:
                raise ValueError("there is no such order")
            return order

    model = ScriptedModel([*(ModelOutput.call("clerk", order=order) for order in (8, 7)), "Done."])
    clerk = Graph("say", input=Claim).node("say", lambda cx: f"Order {cx.trace.input(Claim).order}")
    lead = ReactAgent(model, tools=[Tool.agent("clerk", "Reads claims.", input=Claim)])
    with Catalog("memory:", agents={"lead": lead, "clerk": clerk}) as catalog:
        thread = catalog.start("lead", "Help")
    assert (thread.state, len(thread.children)) == ("finished", 1)
    assert "there is no such order" in model.requests[1].last_results[0].text
    assert model.requests[2].last_results[0].text == "Order 7"


def test_branches_answer_in_order_and_share_default_keys():
    bank = FakeBank()
    step = ParallelStep().branch("root", lambda trace: trace.input())
    step.each("clerk", lambda trace: (f"Refund {copy}" for copy in range(3)))
    agents = {
        **team(bank),
        "root": saying(lambda context: context.turn.root_id),
        "all": Graph("branches").node("branches", step),
    }
    with Catalog("memory:", agents=agents) as catalog:
        thread = catalog.start("all", "Go")
        wait_until(lambda: thread.refresh() == "finished")
    assert thread.trace.data("branches") == [thread.id, *["Refunded."] * 3]
    assert len(bank.payments) == 1


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [(lambda trace: "Lisbon", "a list of inputs"), (lambda trace: itertools.count(), "at most")],
)
def test_bad_branches_fail_the_step(inputs, fault):
    graph = Graph("branches").node("branches", ParallelStep().each("echo", inputs))
    with Catalog("memory:", agents={"all": graph, "echo": asking()}) as catalog:
        thread = catalog.start("all", "Go")
    assert (thread.state, thread.children) == ("failed", [])
    assert fault in thread.failure


def test_later_turns_go_to_the_agent_that_took_over():
    model = ScriptedModel([ModelOutput.call("transfer_to_billing")])
    agents = {
        "triage": ReactAgent(model, handoffs={"billing": "For refunds."}),
        "billing": saying(lambda context: f"Billing, turn {context.turn.number}"),
        "door": saying(lambda context: ["One moment.", onceward.Handoff("billing")]),
    }
    with Catalog("memory:", agents=agents) as catalog:
        thread = catalog.start("triage", "Refund")
        thread.send("Thanks")
        assert catalog.start("door", "Hi").text == "Billing, turn 1"
    assert (thread.agent, thread.text) == ("billing", "Billing, turn 2")
    replies = [event for event in thread.trace if event.kind == "ModelOutput"]
    assert [thread.agent_at(reply) for reply in replies] == ["triage", "billing", "billing"]
    assert "For refunds." in model.requests[0].tools[0]["description"]


def test_handoffs_have_a_limit():
    def pass_on(request):
        if any("limit" in result.text for result in request.last_results):
            return "I will answer."
        return ModelOutput.call(request.tools[0]["name"])

    agents = {
        name: ReactAgent(FunctionModel(pass_on), handoffs=[other], max_handoffs=3)
        for name, other in (("ping", "pong"), ("pong", "ping"))
    }
    with Catalog("memory:", agents=agents) as catalog:
        thread = catalog.start("ping", "Hi")
    assert [event.kind for event in thread.trace].count("Handoff") == 3
    assert (thread.agent, thread.text) == ("pong", "I will answer.")


@onceward.agent(on_busy="queue")
def built_for_each_turn(turn: onceward.Turn, text: str) -> Graph:
    return asking()


@pytest.mark.parametrize(
    ("agent", "options"),
    [(asking(on_busy="queue"), {}), (built_for_each_turn, {}), (asking(), {"on_busy": "queue"})],
)
def test_queued_messages_open_turns_in_order_after_a_restart(agent, options, tmp_path):
    url = f"sqlite://{tmp_path}/queue.db"
    with Catalog(url, agents={"desk": agent}) as catalog:
        thread = catalog.start("desk", "one")
        assert thread.send("two", **options) == "waiting"
        assert asyncio.run(thread.asend("three", **options)) == "waiting"
        with pytest.raises(onceward.Conflict):
            thread.send("never", on_busy="refuse")
    with Catalog(url, agents={"desk": agent}) as catalog:
        thread = catalog.thread(thread.id)
        assert thread.queue == ["two", "three"]
        assert thread.answer(thread.requests[0], True) == "finished"
    assert (texts(thread), thread.queue) == (["one", "two", "three"], [])


def test_a_full_queue_refuses():
    with Catalog("memory:", agents={"desk": asking(on_busy="queue")}) as catalog:
        thread = catalog.start("desk", "first")
        for number in range(100):
            thread.send(str(number))
        with pytest.raises(onceward.QueueFull):
            thread.send("one more")
        assert len(thread.queue) == 100


@pytest.mark.parametrize("builds_each_turn", [False, True])
def test_the_chat_goes_on_while_a_background_effect_waits(builds_each_turn):
    bank = FakeBank()
    tools = [refund_tool(bank, approval=GATE, background=True)]
    model = ScriptedModel([REFUND, "I have asked.", "Still waiting.", "unused", "It is refunded."])
    agent = ReactAgent(model, tools=tools)
    if builds_each_turn:
        graph = Graph("model").node("model", onceward.ModelStep(model, tools=tools))
        graph.node("tools", onceward.ToolStep(tools)).edge("tools", "model")
        graph.route("model", lambda trace: "tools" if trace.calls_tools else None)
        agent = onceward.agent(sample=graph)(lambda turn, text: graph)
    with Catalog("memory:", agents={"desk": agent}) as catalog:
        thread = catalog.start("desk", "Refund order 7")
        assert (thread.state, thread.send("Well?"), bank.payments) == ("finished", "finished", [])
        assert [(child.name, child.background) for child in thread.children] == [("refund", True)]

        wait_until(catalog.requests)
        catalog.answer(catalog.requests()[0], YES, user=FINANCE)
        wait_until(lambda: thread.refresh() == "finished" and thread.trace.turn == 3)
    assert (thread.text, len(bank.payments)) == ("It is refunded.", 1)
    assert "900" in model.requests[-1].last_results[0].text


def test_facts_are_fetched_once_a_turn_and_reach_the_prompt(tmp_path):
    starts = []

    async def recall(context: onceward.Context):
        starts.append(context.turn.started_at)
        return {"tier": "gold"}

    (tmp_path / "desk.yaml").write_text("system: The customer is {{ facts.tier }}.")
    prompt = onceward.Prompt(tmp_path / "desk.yaml", variables=["facts"])
    plain, prompted = ScriptedModel(["Hello."]), ScriptedModel([REFUND, "Hello."])
    agents = {
        "plain": ReactAgent(plain, facts=recall),
        "prompted": ReactAgent(
            prompted, facts=recall, prompt=prompt, tools=[refund_tool(FakeBank())]
        ),
    }
    with Catalog("memory:", agents=agents) as catalog:
        threads = [catalog.start(name, "Hi") for name in agents]
    assert "gold" in plain.requests[0].system
    assert [request.system for request in prompted.requests] == ["The customer is gold."] * 2
    assert len(starts) == 2
    for start, thread in zip(starts, threads, strict=True):
        assert isinstance(start, datetime)
        assert start <= thread.trace[-1].time


class Gauge:
    def __init__(self):
        self.lock = threading.Lock()
        self.now = self.most = self.calls = 0

    def call(self):
        with self.lock:
            self.now += 1
            self.most = max(self.most, self.now)
        time.sleep(0.03)
        with self.lock:
            self.now -= 1
            self.calls += 1
        return "Done."


@pytest.mark.parametrize("declare", [onceward.effect, onceward.repeatable])
def test_a_tools_concurrency_and_rate_hold(declare):
    gauge = Gauge()

    @declare(concurrency=1)
    def narrow(order: int):
        return gauge.call()

    @declare(rate=(10, "1s"))
    def slow(order: int):
        return order

    def calling(tool):
        calls = [ToolCall(tool.name, {"order": order}) for order in range(4)]
        return ReactAgent(ScriptedModel([ModelOutput(calls=calls), "Done."]), tools=[tool])

    with Catalog("memory:", agents={"narrow": calling(narrow), "slow": calling(slow)}) as catalog:
        assert catalog.start("narrow", "Go").state == "finished"
        began = time.monotonic()
        assert catalog.start("slow", "Go").state == "finished"
        assert time.monotonic() - began >= 0.3
    assert (gauge.calls, gauge.most) == (4, 1)


def test_model_calls_and_effect_nodes_are_bounded():
    models, nodes = Gauge(), Gauge()

    @onceward.effect(concurrency=1)
    def send():
        return nodes.call()

    agents = {
        "chat": ReactAgent(FunctionModel(lambda request: models.call())),
        "node": Graph("send").node("send", onceward.EffectStep(send)),
    }
    with Catalog("memory:", agents=agents, model_calls=1) as catalog:
        for name in [*agents] * 4:
            catalog.start(name, "Go", wait=False)
        wait_until(lambda: (models.calls, nodes.calls) == (4, 4))
    assert (models.most, nodes.most) == (1, 1)


def calls(name):
    return ReactAgent(ScriptedModel([]), tools=[Tool.agent(name, "")])


def opening(**settings):
    with Catalog("memory:", **settings):
        pass


@pytest.mark.parametrize(
    ("misuse", "fault"),
    [
        (lambda: opening(agents={"a": calls("b")}), 'no agent named "b"'),
        (lambda: opening(agents={"a": calls("b"), "b": calls("a")}), "a → b → a"),
        (lambda: opening(tools=[CLERK]), "cannot be an action"),
        (lambda: opening(model_calls=0), "`model_calls`"),
        (lambda: Tool.agent(calls("b"), ""), "name in the catalog"),
        (lambda: Tool.agent("b", "", input=int), "type with fields"),
        (lambda: ReactAgent(ScriptedModel([]), handoffs="billing"), "`handoffs`"),
        (lambda: ReactAgent(ScriptedModel([]), facts={"tier": 1}), "`facts`"),
        (lambda: Graph("start", on_busy="wait"), "`on_busy`"),
        (lambda: refund_tool(None, rate=10), "calls and a period"),
        (lambda: refund_tool(None, rate=(1, "48h")), "period of `rate`"),
        (lambda: refund_tool(None, concurrency=0), "`concurrency`"),
    ],
)
def test_a_misuse_names_its_cause(misuse, fault):
    with pytest.raises(UsageError, match=fault):
        misuse()
