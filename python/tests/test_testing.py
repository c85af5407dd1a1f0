"""The fake bank and the crash test."""

import asyncio

import pytest

import onceward
from onceward import Approval, Attempt, Graph, ModelOutput, ReactAgent, RequestStep
from onceward.testing import CrashReport, CrashTest, FakeBank, ScriptedModel

REPLIES = [ModelOutput.call("refund", order="P-1"), "Refunded."]


@pytest.mark.parametrize(
    ("fault", "error", "payments"),
    [
        ("lose_reply", ConnectionError, 1),
        ("lose_request", ConnectionError, 0),
        ("busy", onceward.NotTaken, 0),
        ("decline", onceward.Refused, 0),
    ],
)
def test_the_bank_fails_on_cue(fault, error, payments):
    bank, attempt = FakeBank(), Attempt.for_test()
    bank.fail_next(fault)
    with pytest.raises(error):
        bank.pay(attempt, 100)
    assert (bank.requests, len(bank.payments)) == (1, payments)
    assert (bank.find(attempt) is not None) == bool(payments)


@pytest.mark.parametrize(("memory", "payments"), [(0, 2), ("1h", 1)])
def test_the_bank_drops_a_repeat_only_if_it_remembers_keys(memory, payments):
    bank = FakeBank(remembers_keys=memory)
    for _ in range(2):
        bank.pay(Attempt.for_test(), 100)
    assert len(bank.payments) == payments


def test_a_delayed_payment_does_not_show_before_it_lands():
    bank = FakeBank()
    bank.fail_next("delay", by="1h")
    with pytest.raises(ConnectionError):
        bank.pay(Attempt.for_test(), 100)
    assert (bank.requests, bank.payments) == (1, [])


def desk(bank, **options):
    @onceward.effect(key="refund-{order}", approval=Approval(role="finance"), **options)
    async def refund(attempt: Attempt, order: str):
        return await bank.apay(attempt, 4500)

    return ReactAgent(ScriptedModel(REPLIES), tools=[refund])


def test_a_bank_that_hangs_leaves_the_effect_in_doubt():
    bank = FakeBank()
    bank.fail_next("hang")
    agents = {"desk": desk(bank, timeout="2s")}
    with onceward.Catalog("memory:", agents=agents, worker=False) as catalog:
        thread = catalog.start("desk", "Refund P-1")
        thread.answer(thread.requests[0], {"approved": True}, user=onceward.User("f", ["finance"]))
    assert (thread.effects[0].state, len(bank.payments)) == ("in_doubt", 1)


def test_an_effect_survives_every_crash():
    test = CrashTest(FakeBank, desk).send("Refund P-1").approve()
    crashes = test.run()
    assert crashes >= 10
    assert asyncio.run(test.arun()) == crashes


def test_a_payment_in_a_plain_step_is_caught():
    def pay(context):
        context.turn.resources.pay(Attempt.for_test("P-1"), 4500)

    def careless(bank):
        graph = Graph("ask").node("ask", RequestStep(expects=int)).node("pay", pay)
        return graph.route("ask", lambda trace: "pay" if trace.answer("ask") == 1 else None)

    test = CrashTest(FakeBank, careless, resources=lambda bank, turn: bank)
    with pytest.raises(CrashReport, match="-- crash --") as caught:
        test.send("Refund P-1").answer(1).run()
    assert caught.value.duplicates == ["pay 4500 cents for P-1"]


def test_a_guarantee_that_the_bank_does_not_keep_is_caught():
    def trusting(bank):
        return desk(bank, resend_within="1h")

    with pytest.raises(CrashReport, match="2 times"):
        CrashTest(FakeBank, trusting).send("Refund P-1").approve().run()
    keeping = CrashTest(lambda: FakeBank(remembers_keys="2h"), trusting)
    assert keeping.send("Refund P-1").approve().run() > 0


def test_a_conversation_that_stops_short_or_a_broken_factory_is_no_pass():
    with pytest.raises(CrashReport, match="a request is still open"):
        CrashTest(FakeBank, desk).send("Refund P-1").run()
    with pytest.raises(ZeroDivisionError):
        CrashTest(FakeBank, lambda bank: 1 / 0).send("Refund P-1").run()
