"""A billing agent charges a card, once a person has approved the exact amount."""

import re
import sys

from pydantic import BaseModel
from terminal import choose_model, command_line, confirm, say

import onceward
from onceward import Approval, Attempt, Context, FromIntend, Intent, ModelOutput, ModelRequest

SYSTEM = """You are a billing agent. First call lookup_order. Then call charge_card.
Then tell the user the result."""

# A sandbox shop with one order, and a card provider that remembers idempotency keys.

TOTALS = {"1043": 5900}
charges: dict[str, dict[str, object]] = {}


def charge(order_id: str, cents: int, idempotency_key: str) -> dict[str, object]:
    return charges.setdefault(idempotency_key, {"order_id": order_id, "charged_cents": cents})


class Order(BaseModel):
    order_id: str
    total_cents: int


@onceward.repeatable
def lookup_order(order_id: str) -> Order:
    """Look up an order and its total."""
    if order_id not in TOTALS:
        raise onceward.Refused("there is no such order")
    return Order(order_id=order_id, total_cents=TOTALS[order_id])


# The first spelling, and the one to prefer: an effect with a gate. Onceward asks, claims the key
# across all threads, and sends again only while the provider remembers the idempotency key.


@onceward.effect(
    key="charge-{order_id}", resend_within="23h", approval=Approval(message="Charge this card?")
)
def charge_card(attempt: Attempt, order_id: str, amount_cents: FromIntend[int]) -> object:
    """Charge the customer's saved card for an order's total."""
    return charge(order_id, amount_cents, attempt.idempotency_key)


@charge_card.intend
def total(order_id: str) -> Intent:
    """A model can get an amount wrong, so it names only the order."""
    return Intent({"amount_cents": lookup_order(order_id).total_cents})


# The second spelling: a repeatable tool that asks at its top. It runs again from the top after the
# answer and after a crash, however late. Only the provider's memory of the key keeps that safe.


class Decision(BaseModel):
    approved: bool


@onceward.repeatable(name="charge_card")
def ask_and_charge(context: Context, order_id: str) -> object:
    """Charge the customer's saved card for an order's total."""
    amount_cents = lookup_order(order_id).total_cents
    shown = {"args": {"order_id": order_id, "amount_cents": amount_cents}}
    decision = context.interrupt("Charge this card?", value=shown, expects=Decision)
    if decision is None or not decision.approved:
        raise onceward.Refused("The charge was declined. Nothing was charged.")
    return charge(order_id, amount_cents, f"charge-{order_id}")


def stand_in(request: ModelRequest) -> str | ModelOutput:
    """Stands in for a model: it looks up the order that the user names, and then charges it."""
    number = re.search("[0-9]+", request.last_user_text)
    if number is None:
        return "Which order shall I charge?"
    order_id = number.group()
    if not request.last_results:
        return ModelOutput.call("lookup_order", order_id=order_id)
    result = request.last_results[0]
    if result.is_error:
        return f"Order {order_id}: {result.text}"
    if result.tool == "lookup_order":
        return ModelOutput.call("charge_card", order_id=order_id)
    return f"Order {order_id} is paid."


def main() -> str | None:
    parser = command_line(__doc__, "Charge order 1043")
    parser.add_argument("--interrupt", action="store_true", help="ask from inside a tool")
    arguments = parser.parse_args()
    billing = onceward.ReactAgent(
        choose_model(stand_in),
        system=SYSTEM,
        tools=[lookup_order, ask_and_charge if arguments.interrupt else charge_card],
        max_steps=20,
    )

    # With "sqlite://billing.db", the answer could come days later, in another process.
    with onceward.Catalog("memory:", agents={"billing": billing}) as catalog:
        say(f"User: {arguments.text}")
        thread = catalog.start("billing", arguments.text)
        while thread.requests:
            request = thread.requests[0]
            if confirm(f"{request.message} {request.value['args']}", arguments.answer):
                thread.answer(request, {"approved": True})
            else:
                thread.answer(request, {"approved": False, "reason": "nothing was charged"})

    if thread.text:
        say(f"Agent: {thread.text}")
    print(f"\n{thread.trace}\npayments: {len(charges)}")
    return thread.failure


if __name__ == "__main__":
    try:
        sys.exit(main())
    except onceward.OncewardError as error:
        sys.exit(f"error: {error}")
