"""A citizen asks a town for a refund. The bank pays and loses the connection, and is paid once."""

import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field
from terminal import ask, choose_model, command_line, confirm, say

import onceward
from onceward import (
    Attempt,
    Context,
    EffectStep,
    Graph,
    ModelOutput,
    ModelRequest,
    ModelStep,
    RequestStep,
    ToolCall,
    ToolStep,
    Trace,
)

SYSTEM = """You work at a town's refund desk. Call propose_refund with the order number, the amount
and the reason from the citizen's complaint. If the order number or the amount is missing, ask."""
COMPLAINT = "I was charged twice for my parking permit, order P-2041. Please refund 120 euros."
CLERK = onceward.User("clerk-1", roles=["clerk"])


class Claim(BaseModel):
    order: str
    amount_cents: int
    reason: str

    def __str__(self) -> str:
        return (
            f"{self.amount_cents // 100}.{self.amount_cents % 100:02} euros for order {self.order}"
        )


# The model only proposes. This tool changes nothing, so it is safe to run again.
@onceward.repeatable
def propose_refund(
    order: Annotated[str, Field(pattern="^P-[0-9]{4}$")],
    amount: Annotated[float, Field(ge=0.01, le=500)],
    reason: Annotated[str, Field(max_length=500)],
) -> Claim:
    """Propose a refund, for a clerk to approve.

    Args:
        order: The order number: P- and four digits.
        amount: The amount in euros.
        reason: Why the citizen wants the money back.
    """
    # Models copy an amount better than they multiply it. From here on, money is whole cents.
    cents = round(amount * 100)
    if cents / 100 != amount:
        raise onceward.Refused("the amount has more than two decimals")
    return Claim(order=order, amount_cents=cents, reason=reason)


def open_claims(trace: Trace) -> list[Claim]:
    """One reply may propose several refunds. They are taken one by one, a repeated one once."""
    claims: dict[tuple[str, int], Claim] = {}
    for claim in trace.data("propose", Claim):
        claims.setdefault((claim.order, claim.amount_cents), claim)
    settled = len(trace.replies("confirm")) + len(trace.replies("decline"))
    return list(claims.values())[settled:]


def approve_or_end(trace: Trace) -> str | None:
    return "approve" if open_claims(trace) else None


def transfer(trace: Trace) -> dict[str, object]:
    return open_claims(trace)[0].model_dump(exclude={"reason"})


# What the citizen reads comes from the recorded outcome, and not from a model.


def confirm_refund(context: Context) -> str:
    claim = open_claims(context.trace)[0]
    result = context.trace.effect("refund")
    match result and result.outcome:
        case "done":
            return f"We have refunded {claim}."
        case "already_done":
            return f"We had already refunded {claim}, so nothing was paid this time."
        case "conflict":
            return f"Order {claim.order} was already refunded with another amount."
        case _:
            return f"The refund of {claim} did not go through. Nothing was paid."


def decline(context: Context) -> str:
    return f"The refund of {open_claims(context.trace)[0]} was not approved. Nothing was paid."


def refund_desk(model: onceward.Model, bank: "Bank") -> Graph:
    # Onceward records the intent before it calls this. When the reply is lost it looks the payment
    # up, and does not simply pay again. This bank books a payment at once or never: declare
    # `settle` only if yours gives such a bound.
    @onceward.effect(key="refund-{order}", settle="5s")
    def refund(attempt: Attempt, order: str, amount_cents: int) -> dict[str, object]:
        return bank.pay(attempt.idempotency_key, amount_cents)

    @refund.look_up
    def find_refund(attempt: Attempt) -> dict[str, object] | None:
        key = attempt.idempotency_key
        return next((paid for paid in bank.payments() if paid["reference"] == key), None)

    return (
        Graph("intake", max_steps=40)
        .node("intake", ModelStep(model, system=SYSTEM, tools=[propose_refund]))
        .node("propose", ToolStep([propose_refund]))
        .node("approve", RequestStep(role="clerk", showing=lambda trace: open_claims(trace)[0]))
        # Onceward pays only what that request showed, and only after a yes.
        .node("refund", EffectStep(refund, args=transfer, approved_at="approve"))
        .node("confirm", confirm_refund)
        .node("decline", decline)
        .route("intake", lambda trace: "propose" if trace.calls_tools else approve_or_end(trace))
        .route("propose", lambda trace: "intake" if trace.call_failed else approve_or_end(trace))
        .route("approve", lambda trace: "refund" if trace.answer("approve") else "decline")
        .edge("refund", "confirm")
        .route("confirm", approve_or_end)
        .route("decline", approve_or_end)
    )


# The rest only runs the desk at a terminal.


class Bank:
    """A sandbox bank. It keeps one line for each payment, and pays whatever it is asked to."""

    def __init__(self, books: Path, *, crash: bool = False) -> None:
        self.books = books
        self.crash = crash
        books.touch()

    def pay(self, reference: str, amount_cents: int) -> dict[str, object]:
        receipt: dict[str, object] = {"reference": reference, "amount_cents": amount_cents}
        with self.books.open("a") as books:
            print(json.dumps(receipt), file=books)
        if self.crash:
            say("The bank has paid, and this process dies before it can record that. Run it again.")
            os._exit(1)
        if len(self.payments()) == 1:
            raise ConnectionResetError("the connection to the bank was lost")
        return receipt

    def payments(self) -> list[dict[str, object]]:
        return [json.loads(line) for line in self.books.read_text().splitlines()]


def stand_in(request: ModelRequest) -> str | ModelOutput:
    """Stands in for a model: it reads order numbers and amounts from the citizen's words."""
    for result in request.last_results:
        if result.is_error:
            return f"I cannot propose that. {result.text}"
    said = [message.text for message in request.messages if message.role == "user"]

    def newest(pattern: str) -> list[str]:
        found = (re.findall(pattern, text, re.IGNORECASE) for text in reversed(said))
        return next(filter(None, found), [])

    orders = newest(r"\bP-\w+")
    amounts = newest(r"(?<![\w.,-])([0-9]{1,9}(?:\.[0-9]+)?) *(?:euro|€|$)")
    if not orders:
        return "What is the order number? It is P- and four digits."
    if len(orders) != len(amounts):
        return "How many euros do you want back for each order?"
    claims = [
        {"order": order.upper(), "amount": float(amount), "reason": said[0][:200]}
        for order, amount in zip(orders, amounts, strict=True)
    ]
    return ModelOutput(calls=[ToolCall("propose_refund", claim) for claim in claims])


def serve(thread: onceward.Thread, ahead: bool | None) -> str | None:
    """Does what the thread needs next, and returns any failure. In a service, a worker resumes."""
    while True:
        if thread.state == "waiting":
            request = thread.requests[0]
            claim = Claim(**request.value)
            approved = confirm(f"Clerk: refund {claim}? Reason: {claim.reason!r}", ahead)
            say(f"After the answer: {thread.answer(request, approved, user=CLERK)}")
        elif thread.state == "finished":
            for reply in thread.trace.replies():
                if reply.text:
                    say(f"Desk: {reply.text}")
            # If the model asked a question, the answer is the next turn.
            if thread.trace.events("approve") or not (answer := ask("Citizen:")):
                return None
            thread.send(answer)
        elif thread.failure and all(effect.state == "done" for effect in thread.effects):
            failure = thread.failure
            thread.cancel()
            return failure
        else:
            if thread.failure:
                say(f"In doubt: {thread.failure}")
            time.sleep(0.5)
            say(f"After resume: {thread.resume()}")


def main(scratch: Path) -> str | None:
    parser = command_line(__doc__, COMPLAINT)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the store and the books")
    parser.add_argument("--crash", action="store_true", help="die after the bank has paid")
    arguments = parser.parse_args()
    if arguments.crash and not arguments.keep:
        parser.error("--crash needs --keep, so that the next run can finish the thread")
    folder = arguments.keep or scratch
    folder.mkdir(parents=True, exist_ok=True)
    bank = Bank(folder / "bank.jsonl", crash=arguments.crash)
    agents = {"desk": refund_desk(choose_model(stand_in), bank)}

    with onceward.Catalog(
        f"sqlite://{folder}/desk.db", agents=agents, lease="2s", worker=False
    ) as desk:
        unfinished = [old for old in desk.threads() if old.state not in ("finished", "cancelled")]
        if unfinished:
            say("The last run left a thread unfinished. This run finishes it.")
            thread = unfinished[0]
        else:
            say(f"Citizen: {arguments.text}")
            thread = desk.start("desk", arguments.text)
        failure = serve(thread, arguments.answer)
    print(f"\n{thread.trace}\npayments: {len(bank.payments())}")
    return failure


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            sys.exit(main(Path(scratch)))
        except onceward.OncewardError as error:
            sys.exit(f"error: {error}")
