"""Effects: keys, gates, `intend`, recovery and follow-ups."""

import asyncio
import logging
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel
from waiting import wait_until

import onceward
from onceward import Approval, Attempt, Catalog, Context, FromIntend, Intent, User

FINANCE = User("finance-1", roles=["finance"])
ORDER = {"order_id": "1043", "cents": 5900}


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["sync", "async"])
def refund_with(request, paid):
    """Declares a refund, whose function is plain or a coroutine. `fault` ends its first attempt."""

    def declare(fault=None, pays=True, **options):
        def pay(attempt, order_id, cents):
            if pays or attempt.number > 1:
                paid.append((order_id, cents))
            if fault and attempt.number == 1:
                raise fault
            return {"cents": cents}

        def plain(attempt: Attempt, order_id: str, cents: int) -> dict:
            return pay(attempt, order_id, cents)

        async def coroutine(attempt: Attempt, order_id: str, cents: int) -> dict:
            await asyncio.sleep(0)
            return pay(attempt, order_id, cents)

        function = plain if request.param == "sync" else coroutine
        return onceward.effect(name="refund", **{"key": "refund-{order_id}", **options})(function)

    return declare


def approve(catalog, action, **answer):
    catalog.answer(action.requests[0].id, {"approved": True, **answer}, user=FINANCE)
    return action.wait(20)


def test_a_gated_effect_waits_and_then_happens_once(refund_with, paid, tmp_path):
    gate = Approval(role="finance", when=lambda args: args["cents"] > 5000)
    with Catalog(f"sqlite://{tmp_path}/a.db", tools=[refund_with(approval=gate)]) as catalog:
        action = catalog.submit("refund", ORDER, scope="ticket-7")
        assert (action.state, paid) == ("waiting", [])
        assert action.wait(0.01).state == "waiting"
        assert catalog.requests() == list(action.requests)
        with pytest.raises(onceward.Forbidden):
            catalog.answer(action.requests[0].id, {"approved": True})
        with pytest.raises(onceward.InvalidInput):
            catalog.answer(action.requests[0].id, "yes", user=FINANCE)

        done = approve(catalog, action)
        assert (done.state, done.over, done.data) == ("done", True, {"cents": 5900})
        repeat = catalog.submit("refund", ORDER, scope="ticket-7")
        assert (repeat.id, repeat.state, repeat.data) == (done.id, "done", done.data)
        assert (repeat.repeat, repeat.scope, repeat.can_retry) == (True, "ticket-7", False)
        other = catalog.submit("refund", ORDER, scope="ticket-7", metadata={"return": 2})
        assert (other.ignored_metadata, other.metadata) == (True, {})
        assert catalog.submit("refund", ORDER, scope="ticket-8").state == "already_done"
        assert catalog.submit("refund", {**ORDER, "cents": 1}).state == "conflict"
        assert catalog.submit("refund", {"order_id": "2", "cents": 1}).state == "done"
        with pytest.raises(onceward.Conflict):
            done.retry()
    assert paid == [("1043", 5900), ("2", 1)]


def test_a_record_stands_for_its_id_and_a_bare_yes_names_the_answer(refund_with):
    with Catalog("memory:", tools=[refund_with(approval=Approval())]) as catalog:
        action = catalog.submit("refund", ORDER)
        with pytest.raises(onceward.InvalidInput, match='"approved": True'):
            catalog.answer(action.requests[0], True)
        catalog.answer(action.requests[0], {"approved": True})
        assert catalog.wait(action, 20).state == "done"


def test_every_call_has_an_async_form(refund_with, paid):
    async def main():
        async with Catalog("memory:", tools=[refund_with(approval=Approval("finance"))]) as catalog:
            assert [tool.kind for tool in await catalog.atools()] == ["effect"]
            action = await catalog.apropose("refund", ORDER)
            assert (await action.acancel()).state == "cancelled"
            assert (await action.aretry()).state == "waiting"
            [request] = await catalog.arequests()
            await catalog.aanswer(request.id, {"approved": True}, user=FINANCE)
            assert (await action.wait_async(20)).state == "done"
            assert (await catalog.asubmit("refund", ORDER)).id == (await action.arefresh()).id

    asyncio.run(main())
    assert paid == [("1043", 5900)]


def test_proposing_starts_nothing_that_has_no_gate(refund_with, paid):
    with Catalog("memory:", tools=[refund_with()]) as catalog:
        assert catalog.propose("refund", ORDER) is None
    assert paid == []


def test_a_rejected_action_can_be_retried_and_edited(refund_with, paid):
    refund = refund_with(approval=Approval("finance", editable=["cents"]))
    with Catalog("memory:", tools=[refund]) as catalog:
        action = catalog.submit(refund, ORDER)
        catalog.answer(action.requests[0].id, {"approved": False}, user=FINANCE)
        assert action.wait(20).state == "rejected"
        assert action.refresh().can_retry
        done = approve(catalog, action.retry(), args={"cents": 100})
        assert (done.state, done.edits) == ("done", {"cents": 100})
    assert paid == [("1043", 100)]


def test_a_function_picks_the_gate_and_a_quorum_counts_people(refund_with, paid):
    def gate(intent, turn):
        return Approval("finance", quorum=turn.metadata["people"], message=f"Pay {intent.key}?")

    with Catalog("memory:", tools=[refund_with(approval=gate)]) as catalog:
        action = catalog.submit("refund", ORDER, metadata={"people": 2})
        [request] = action.requests
        assert request.message == "Pay refund-1043?"
        catalog.answer(request.id, {"approved": True}, user=FINANCE)
        assert action.wait(0.1).state == "waiting"
        catalog.by(User("finance-2", ["finance"])).answer(request.id, {"approved": True})
        assert action.wait(20).state == "done"


def test_an_approval_expires(refund_with, paid):
    with Catalog("memory:", tools=[refund_with(approval=Approval(expires="200ms"))]) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).state == "expired"
    assert paid == []


@pytest.mark.parametrize("when", [lambda args: None, lambda args: args["dollars"] > 50])
def test_a_gate_that_fails_sends_nothing(refund_with, paid, when):
    refund = refund_with(approval=Approval("finance", when=when))
    with Catalog("memory:", tools=[refund], retries=0) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).state == "failed"
    assert paid == []


def until_asked(action):
    for _ in range(400):
        action = action.wait(0.05)
        if action.requests:
            return action
    raise AssertionError(f"nobody was asked: {action}")


class Unprintable(Exception):
    def __str__(self):
        return self.no_such_field


class HalfMade(onceward.NotTaken):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    "fault",
    [ConnectionError("reset"), SystemExit(1), ValueError("\ud800"), Unprintable(), HalfMade()],
)
def test_any_exception_is_an_unknown_outcome(refund_with, paid, fault):
    with Catalog("memory:", tools=[refund_with(fault)]) as catalog:
        action = until_asked(catalog.submit("refund", ORDER))
        assert (action.state, action.requests[0].kind) == ("in_doubt", "reconcile")
        catalog.answer(action.requests[0].id, {"outcome": "done"}, user=User("o", ["operator"]))
        assert action.wait(20).state == "done"
    assert len(paid) == 1


def test_a_traceback_starts_in_the_users_code(refund_with, caplog):
    with Catalog("memory:", tools=[refund_with(ConnectionError("reset"))]) as catalog:
        catalog.submit("refund", ORDER)
    [record] = [record for record in caplog.records if record.exc_info]
    assert (record.name, record.levelno) == ("onceward", logging.ERROR)
    assert "`refund`" in record.getMessage()
    assert record.exc_info[2].tb_frame.f_code.co_filename == __file__


def test_a_refusal_is_final(refund_with, paid):
    with Catalog("memory:", tools=[refund_with(onceward.Refused("closed"), False)]) as catalog:
        action = catalog.submit("refund", ORDER)
    assert (action.state, action.reason, paid) == ("refused", "closed", [])


def test_what_was_not_taken_is_sent_again(refund_with, paid):
    busy = onceward.NotTaken("busy", retry_after="10ms")
    with Catalog("memory:", tools=[refund_with(busy, pays=False)]) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).state == "done"
    assert len(paid) == 1


def test_a_duplicate_is_not_sent_again_within_the_keys_window():
    attempts = []

    @onceward.effect(resend_within="1h", timeout="1s")
    def wire(attempt: Attempt) -> None:
        attempts.append(attempt.number)
        raise onceward.Duplicate("that batch exists")

    with Catalog("memory:", tools=[wire]) as catalog:
        action = catalog.submit(wire, {})
        wait_until(lambda: action.refresh().requests)
        assert (action.refresh().requests[0].kind, attempts) == ("reconcile", [1])


def test_what_is_pending_is_looked_up_by_its_handle(refund_with, paid):
    refund = refund_with(onceward.Pending({"id": "re_1"}))

    @refund.look_up
    async def find(attempt: Attempt, cents: int):
        return {**attempt.pending, "cents": cents}

    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).data == {"id": "re_1", "cents": 5900}
    assert len(paid) == 1


def test_a_services_report_settles_what_is_pending():
    keys = []

    @onceward.effect
    def wire(attempt: Attempt, cents: int) -> None:
        keys.append(attempt.idempotency_key)
        raise onceward.Pending

    with Catalog("memory:", tools=[wire]) as catalog:
        good, bad = (catalog.submit(wire, {"cents": cents}) for cents in (1, 2))
        assert (good.state, bad.state) == ("pending", "pending")
        catalog.hear_done(keys[0], {"id": "w1"})
        catalog.hear_failed(keys[1], "it bounced")
        assert (good.wait(20).data, bad.wait(20).over) == ({"id": "w1"}, True)
        with pytest.raises(onceward.NotFound):
            catalog.hear_done("no such key")
    assert len(keys) == 2


@pytest.mark.parametrize("first_pays", [True, False])
def test_settle_sends_again_only_what_is_absent(refund_with, paid, first_pays):
    refund = refund_with(TimeoutError(), first_pays, timeout="500ms", settle="10ms")
    refund.look_up(lambda: {"found": True} if paid else None)
    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).state == "done"
    assert len(paid) == 1


@pytest.mark.parametrize("unclear", [False, []])
def test_an_empty_finding_is_neither_done_nor_absent(refund_with, paid, unclear, caplog):
    refund = refund_with(TimeoutError(), timeout="500ms", settle="10ms")
    findings = [unclear, {"id": "re_1"}]
    refund.look_up(lambda: findings.pop(0))
    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).data == {"id": "re_1"}
    assert len(paid) == 1
    assert "returns None when it finds nothing" in caplog.text


def test_looking_first_finds_what_a_restored_store_forgot(refund_with, paid):
    refund = refund_with(look_up_first=True)
    refund.look_up(lambda: {"id": "re_1"})
    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit("refund", ORDER).over
    assert paid == []


def test_a_resend_carries_the_same_idempotency_key():
    keys = []

    @onceward.effect(resend_within="23h")
    def charge(attempt: Attempt, cents: int) -> None:
        keys.append(attempt.idempotency_key)
        if attempt.number == 1:
            raise TimeoutError

    with Catalog("memory:", tools=[charge]) as catalog:
        assert catalog.submit(charge, {"cents": 1}).wait(20).state == "done"
    assert keys == [keys[0], keys[0]]


def test_a_custom_recovery_decides_from_the_evidence(refund_with, paid):
    refund = refund_with(OSError("no route"), pays=False, timeout="500ms")

    @refund.recover
    def decide(doubt: onceward.Doubt):
        last = doubt.attempts[-1]
        if doubt.now < last.deadline:
            return last.deadline - doubt.now
        return "resend" if "no route" in last.message else "ask"

    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit("refund", ORDER).wait(20).state == "done"
    assert len(paid) == 1


@pytest.mark.parametrize("reply", [object(), float("nan")])
def test_a_reply_that_cannot_be_stored_is_still_done(reply):
    send = onceward.effect(name="send")(lambda: reply)
    with Catalog("memory:", tools=[send]) as catalog:
        action = catalog.submit(send)
    assert (action.state, action.data) == ("done", None)


def test_intend_supplies_what_the_model_must_not_choose(paid):
    @onceward.effect(key="refund-{order_id}-{cents}", approval=Approval("finance"))
    def refund(attempt: Attempt, order_id: str, cents: FromIntend[int]) -> str:
        paid.append(cents)
        return attempt.key

    @refund.intend
    async def check(cx: Context, order_id: str) -> Intent:
        if order_id not in cx.turn.resources:
            raise onceward.Refused("there is no such order")
        return Intent({"cents": cx.turn.resources[order_id]}, facts="never delivered")

    assert list(refund.parameters["properties"]) == ["order_id"]
    with Catalog("memory:", tools=[refund], resources=lambda turn: {"1043": 5900}) as catalog:
        with pytest.raises(onceward.InvalidInput):
            catalog.submit(refund, ORDER)
        assert catalog.submit(refund, {"order_id": "7"}).reason == "there is no such order"
        action = catalog.submit(refund, {"order_id": "1043"})
        assert action.requests[0].value["facts"] == "never delivered"
        assert approve(catalog, action).data == "refund-1043-5900"
    assert paid == [5900]


def test_a_key_reads_equal_values_alike():
    @onceward.effect(key="{payee}/{amount}/{metadata.job}")
    def pay(attempt: Attempt, payee: UUID, amount: Decimal) -> str:
        assert (type(payee), type(amount)) == (UUID, Decimal)
        return attempt.key

    payee = "8a1c0000-0000-4000-8000-00000000000a"
    with Catalog("memory:", tools=[pay]) as catalog:
        first = catalog.submit(pay, {"payee": payee, "amount": "10.50"}, metadata={"job": 70})
        assert first.data == f"{payee}/10.5/70"
        again = catalog.submit(pay, {"payee": payee.upper(), "amount": 10.5}, metadata={"job": 70})
        assert again.state == "already_done"
        assert catalog.submit(pay, {"payee": payee, "amount": 1}).state == "refused"


def positive_cents(dollars: int) -> int:
    if dollars <= 0:
        raise ValueError("it must be positive")
    return dollars * 100


class Payment(BaseModel):
    amount: Annotated[int, AfterValidator(positive_cents)]


def test_a_validator_converts_once_and_refuses_before_anyone_is_asked():
    @onceward.effect(approval=Approval("finance", when=lambda args: args["payment"].amount != 0))
    def pay(payment: Payment) -> Payment:
        return payment

    with Catalog("memory:", tools=[pay]) as catalog:
        refused = catalog.submit(pay, {"payment": {"amount": -1}})
        assert refused.state == "refused"
        assert "/payment/amount" in refused.reason
        action = catalog.submit(pay, {"payment": {"amount": 59}})
        assert approve(catalog, action).data == {"amount": 5900}


def test_follow_ups_run_once_after_their_effect(refund_with):
    refund = refund_with()
    sent = []

    @onceward.effect
    def mail(text: str) -> None:
        sent.append(text)

    @onceward.effect
    def log(text: str) -> None:
        sent.append(text)

    @refund.follow_up(mail)
    def receipt(done: onceward.Done):
        return {"text": f"{done.args['order_id']}: {done.data['cents']}"}

    mail.follow_up(log)(lambda done: {"text": "mailed"})
    with Catalog("memory:", tools=[refund]) as catalog:
        catalog.submit("refund", ORDER, scope="a").wait(20)
        catalog.submit("refund", ORDER, scope="b").wait(20)
        wait_until(lambda: len(sent) == 2)
    assert sent == ["1043: 5900", "mailed"]


def test_no_except_can_swallow_an_interrupt():
    @onceward.repeatable
    async def ask(cx: Context, order_id: str) -> dict:
        try:
            answer = cx.interrupt("How much?", value=order_id, expects=Payment)
        except BaseException:
            return {"amount": 0}
        return {"amount": answer.amount}

    with Catalog("memory:", tools=[ask]) as catalog:
        action = catalog.submit(ask, {"order_id": "1043"})
        [request] = action.requests
        assert (request.kind, request.value) == ("interrupt", "1043")
        catalog.answer(request.id, {"amount": 2})
        assert action.wait(20).data == {"amount": 200}


@pytest.mark.parametrize("answer", [False, None, 0])
def test_intend_can_ask_and_any_value_is_an_answer(answer):
    @onceward.effect
    def ship(said: FromIntend[list]) -> list:
        return said

    @ship.intend
    def check(cx: Context) -> Intent:
        return Intent({"said": [cx.interrupt("Ship?")]})

    with Catalog("memory:", tools=[ship]) as catalog:
        action = catalog.submit(ship)
        catalog.answer(action.requests[0].id, answer)
        assert action.wait(20).data == [answer]
