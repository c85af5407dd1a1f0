"""Sequences, undos, and news that comes early."""

import pytest

import onceward
from onceward import Approval, Budget, Catalog, User

FINANCE = User("finance-1", roles=["finance"])
ARGS = {"trip": "7", "flight": "AZ 611", "cents": 900}


def travel(books, refusing, **options):
    def send(name, detail):
        if name in refusing:
            raise onceward.Refused("no")
        books.append((name, detail))
        return {"id": f"b{len(books)}"}

    @onceward.effect(reference="result.id")
    def book_flight(flight: str) -> dict:
        return send("flight", flight)

    @onceward.effect
    async def cancel_flight(booking: str) -> dict:
        return send("cancel", booking)

    @book_flight.undo(cancel_flight)
    def _(done: onceward.Done) -> dict:
        return {"booking": done.data["id"]}

    @onceward.effect
    def charge(cents: int, booking: str) -> dict:
        return send("charge", booking)

    steps = [book_flight, (charge, {"booking": "results.book_flight.id"})]

    @onceward.sequence(steps=steps, key="trip-{trip}", **options)
    def book_trip(trip: str, flight: str, cents: int) -> onceward.Intent:
        if cents > 1000:
            raise onceward.Refused("too dear")
        return onceward.Intent(facts={"class": "economy"})

    return book_trip


def states(action):
    return [step.state for step in action.steps]


def test_an_undone_trip_gives_its_budget_back_and_can_be_booked_again():
    books, refusing = [], {"charge"}
    budget = Budget("travel", limit=1000, amount="args.cents")
    trip = travel(books, refusing, approval=Approval(role="finance"), budget=budget)
    with Catalog("memory:", tools=[trip]) as catalog:

        def book(scope):
            action = catalog.submit("book_trip", ARGS, scope=scope)
            (card,) = action.requests
            assert card.value["facts"] == {"class": "economy"}
            assert [step["tool"] for step in card.value["steps"]] == ["book_flight", "charge"]
            catalog.answer(card, {"approved": True}, user=FINANCE)
            return action.wait(20)

        assert "too dear" in catalog.submit("book_trip", {**ARGS, "cents": 1001}).text
        assert states(book("a")) == ["undone", "not_done"]
        refusing.clear()
        assert states(book("b")) == ["done", "done"]
    assert books == [("flight", "AZ 611"), ("cancel", "b1"), ("flight", "AZ 611"), ("charge", "b3")]


def test_a_step_that_was_left_can_be_undone_later():
    books, refusing = [], {"charge", "cancel"}
    with Catalog("memory:", tools=[travel(books, refusing)]) as catalog:
        action = catalog.submit("book_trip", ARGS).wait(20)
        assert states(action) == ["left", "not_done"]
        refusing.clear()
        thread = catalog.thread(action.thread_id)
        thread.undo(action.steps[0].effect_id, "the airline is back")
        assert states(action.refresh()) == ["undone", "not_done"]
        with pytest.raises(onceward.Conflict, match="it is a sequence"):
            thread.undo(thread.effects[0], "all of it")
    assert books == [("flight", "AZ 611"), ("cancel", "b1")]


def test_a_failure_that_comes_before_the_reply_is_kept():
    @onceward.effect(key="payout-{invoice}")
    def pay_out(attempt: onceward.Attempt, invoice: str) -> None:
        catalog.hear_failed(attempt.idempotency_key, "returned")
        raise onceward.Pending({"id": "po_1"})

    with Catalog("memory:", tools=[pay_out]) as catalog:
        assert catalog.submit("pay_out", {"invoice": "1"}).wait(20).state == "failed"


def test_misuse_names_its_fix():
    @onceward.effect
    def first(booking: str) -> None: ...

    @onceward.effect
    def second() -> None: ...

    def trip() -> None: ...

    with pytest.raises(onceward.UsageError, match="a step is an effect"):
        onceward.sequence(steps=[trip])(trip)
    with pytest.raises(onceward.UsageError, match="no option `settle`"):
        onceward.sequence(steps=[second], settle="1s")(trip)
    with pytest.raises(onceward.UsageError, match="nothing undoes an undo"):
        first.undo(first)
    early = onceward.sequence(steps=[(first, {"booking": "results.second.id"}), second])(trip)
    with pytest.raises(onceward.UsageError, match="give `undo` to its steps"):
        early.undo(second)
    with pytest.raises(onceward.UsageError, match="read too early"):
        Catalog("memory:", tools=[early])
