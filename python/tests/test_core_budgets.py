"""Budgets, rejections that stick, and audit values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import onceward
from onceward import Approval, Budget, Catalog, User

FINANCE = User("finance-1", roles=["finance"])


def refunds(paid, **options):
    @onceward.effect(key="refund-{order}", **options)
    def refund(order: str, cents: int) -> dict:
        paid.append(cents)
        return {"id": f"re_{order}"}

    return refund


def submit(catalog, order, cents):
    return catalog.submit("refund", {"order": str(order), "cents": cents})


@pytest.mark.parametrize(
    "amount",
    ["args.cents", lambda args: args["cents"], lambda intent, turn: intent.args["cents"]],
)
def test_two_catalogs_that_race_do_not_pass_a_limit(amount, tmp_path):
    paid = []
    tools = [refunds(paid, budget=Budget("total", limit=1000, amount=amount))]
    url = f"sqlite://{tmp_path}/a.db"
    with Catalog(url, tools=tools) as one, Catalog(url, tools=tools) as other:
        with ThreadPoolExecutor(8) as pool:
            actions = list(pool.map(submit, [one, other] * 8, range(16), [300] * 16))
        states = sorted(action.wait(20).state for action in actions)
        assert states == ["done"] * 3 + ["refused"] * 13
        assert [(count.used, count.limit) for count in one.budgets()] == [(900, 1000)]
        assert "is negative" in submit(one, "x", -900).text
    assert paid == [300] * 3


def test_a_sum_and_a_rejection_each_call_for_a_person_below_the_gate():
    paid = []
    gate = Approval(role="finance", when=lambda args: args["cents"] >= 5000, valid_for="1h")
    daily = Budget("daily", limit=9000, amount="args.cents", over="ask")
    with Catalog("memory:", tools=[refunds(paid, approval=gate, budget=daily)]) as catalog:
        (card,) = submit(catalog, "a", 6000).requests
        catalog.answer(card, {"approved": False, "reason": "fraud"}, user=FINANCE)
        (card,) = submit(catalog, "a", 4999).requests
        assert (card.rejection.user, card.rejection.reason) == ("finance-1", "fraud")

        assert submit(catalog, "b", 4999).state == "done"
        action = submit(catalog, "c", 4999)
        (charge,) = action.requests[0].budgets
        assert (charge.before, charge.after, charge.over_limit) == (4999, 9998, True)
        catalog.answer(action.requests[0], {"approved": True}, user=FINANCE)
        assert action.wait(20).state == "done"
    assert paid == [4999, 4999]


def test_a_formula_that_fails_sends_nothing():
    paid = []
    budget = Budget("total", limit=lambda args: 1 / 0)
    with Catalog("memory:", tools=[refunds(paid, budget=budget)]) as catalog:
        assert submit(catalog, "a", 1).state != "done"
    assert paid == []


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (lambda: {"budget": Budget("b", limit=-1)}, "whole number"),
        (lambda: {"budget": Budget("b", limit=1.5)}, "whole number"),
        (lambda: {"budget": Budget("b", limit=1, amount="args.cent")}, "names no argument"),
        (lambda: {"budget": Budget("b", limit=1, amount="cents")}, "not a path"),
        (lambda: {"budget": Budget("b", limit=1, period="daily")}, "period"),
        (lambda: {"budget": Budget("b", limit=1, over="ask")}, "needs an approval"),
        (lambda: {"budget": 100}, "onceward.Budget"),
        (lambda: {"audit": {"a b": "result.id"}}, "column"),
    ],
)
def test_misuse_fails_at_the_decorator(options, fault):
    with pytest.raises(onceward.UsageError, match=fault):
        refunds([], **options())
