"""Arguments that mean one thing, and results that prove what they claim."""

import logging
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4

import httpx
import pytest
from pydantic import AfterValidator, BaseModel, Field, Secret, SecretBytes, SecretStr
from waiting import wait_until

import onceward
from onceward import Catalog, FromIntend, Intent

PAYEE = "8a1c0000-0000-4000-8000-00000000000a"


def effect_taking(hint, paid, **options):
    def pay(value, order="1043"):
        paid.append(value)

    pay.__annotations__ = {"value": hint, "order": str}
    return onceward.effect(**options)(pay)


class Reference(BaseModel):
    id: UUID = Field(default_factory=uuid4)


@dataclass
class Stamp:
    at: datetime = field(default_factory=datetime.now)


class Account(BaseModel):
    iban: SecretStr


class Basket(BaseModel):
    cents: int = 5900
    tags: list[str] = Field(default_factory=list)


class Line(BaseModel):
    amount: Decimal = Field(alias="sum")
    parts: list["Line"] = []


@pytest.mark.parametrize("hint", [Reference, list[Reference | None], dict[str, Stamp]])
def test_a_default_factory_is_refused_at_any_depth(hint):
    with pytest.raises(onceward.UsageError, match="nobody approved"):
        effect_taking(hint, [])


@pytest.mark.parametrize(
    "hint", [SecretStr, SecretBytes, Secret[int], list[Account], FromIntend[SecretStr]]
)
def test_a_secret_type_is_refused_at_any_depth(hint):
    with pytest.raises(onceward.UsageError, match="only as stars"):
        effect_taking(hint, [])


def test_a_secret_value_is_never_sent_as_stars():
    paid = []
    pay = effect_taking(str, paid)
    pay.intend(lambda: Intent({"value": SecretStr("DE1")}))
    with Catalog("memory:", tools=[pay]) as catalog:
        with pytest.raises(onceward.UsageError, match="only as stars"):
            catalog.submit(pay, {"value": SecretStr("DE1")})
        assert catalog.submit(pay, {"value": "DE1"}).state == "failed"
    assert paid == []


def test_a_nested_model_gets_its_defaults_and_takes_no_unknown_field():
    paid = []
    with Catalog("memory:", tools=[effect_taking(Basket, paid)]) as catalog:
        for basket in ({}, {"tags": []}, Basket()):
            assert catalog.submit("pay", {"value": basket}).state == "done"
        with pytest.raises(onceward.InvalidInput, match="amount"):
            catalog.submit("pay", {"value": {"amount": 1}})
    assert paid == [Basket()]


@pytest.mark.parametrize(
    ("hint", "spellings", "other"),
    [
        (Decimal, ["59.0", "59.00", 59], "590"),
        (datetime, ["2026-01-01T00:00:00Z", "2026-01-01T00:00:00.0+00:00"], "2027-01-01T00:00:00Z"),
        (timedelta, ["P1D", "PT24H"], "P2D"),
        (UUID | None, [PAYEE, PAYEE.upper()], None),
        (set[str], [["a", "b"], ["b", "a"]], ["a"]),
        (dict[str, tuple[str, Decimal]], [{"a": ["x", "1.0"]}, {"a": ["x", 1]}], {}),
        (Line, [{"sum": 1, "parts": [{"sum": n}]} for n in ("0.50", 0.5)], {"sum": 1}),
    ],
)
def test_a_type_with_several_spellings_needs_a_key_and_then_has_one(hint, spellings, other):
    paid = []
    with pytest.raises(onceward.UsageError, match="give the effect a `key`"):
        Catalog("memory:", tools=[effect_taking(hint, paid)])
    Catalog("memory:", tools=[effect_taking(hint, paid, per_call=True)])

    with Catalog("memory:", tools=[effect_taking(hint, paid, key="pay-{order}")]) as catalog:
        first, *repeats = (catalog.submit("pay", {"value": value}).state for value in spellings)
        assert (first, set(repeats)) == ("done", {"already_done"})
        assert catalog.submit("pay", {"value": other}).state == "conflict"
    assert len(paid) == 1


@pytest.mark.parametrize(
    ("hint", "given", "read"),
    [
        (str | Decimal, "059.0", "059.0"),
        (Annotated[Decimal, AfterValidator(str)], "59.00", "59.00"),
        (Annotated[Decimal, AfterValidator(lambda amount: amount * 100)], "59.00", 5900),
    ],
)
def test_a_spelling_never_changes_a_value(hint, given, read):
    paid = []
    with Catalog("memory:", tools=[effect_taking(hint, paid, key="pay-{order}")]) as catalog:
        catalog.submit("pay", {"value": given})
    assert paid == [read]


async def send(sent):
    sent.append(True)


def declined(_):
    future = Future()
    future.set_exception(onceward.Refused("declined"))
    return future


UNPROVEN = [
    (send, "write `await`"),
    (lambda sent: [send(sent)], "write `await`"),
    (declined, "`result()`"),
    (lambda sent: map(sent.append, [True]), "return a list"),
    (lambda sent: {"all": (sent.append(True) for _ in "a")}, "return a list"),
    (lambda _: httpx.Response(404), "status 404"),
    (lambda _: ConnectionError(), "raise it"),
]


def errors(caplog):
    return [str(each.exc_info[1]) for each in caplog.records if each.levelno == logging.ERROR]


@pytest.mark.parametrize(("make", "fix"), UNPROVEN)
def test_a_result_that_proves_nothing_is_an_unknown_outcome(make, fix, caplog):
    sent = []

    @onceward.effect
    async def pay():
        return make(sent)

    with Catalog("memory:", tools=[pay]) as catalog:
        action = catalog.submit(pay)
        wait_until(lambda: action.refresh().state != "running")
        assert action.refresh().state == "in_doubt"
    assert fix in errors(caplog)[0]
    assert sent == []


def test_a_successful_http_response_is_done():
    pay = onceward.effect(name="pay")(lambda: httpx.Response(201))
    with Catalog("memory:", tools=[pay]) as catalog:
        assert catalog.submit(pay).state == "done"


@pytest.mark.parametrize(
    ("make", "fix"),
    [*UNPROVEN, (lambda _: httpx.Response(200), "plain data"), (lambda _: object(), "plain data")],
)
def test_a_finding_that_proves_nothing_is_not_done(make, fix, caplog):
    @onceward.effect
    def pay():
        raise ConnectionError

    @pay.look_up
    async def find():
        return make([])

    with Catalog("memory:", tools=[pay]) as catalog:
        action = catalog.submit(pay)
        wait_until(lambda: action.refresh().over or len(errors(caplog)) > 1)
        assert not action.refresh().over
    assert fix in errors(caplog)[1]
