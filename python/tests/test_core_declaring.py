"""Schemas, and misuse that fails at import."""

from __future__ import annotations

import socket
from functools import partial
from typing import Annotated, Literal
from uuid import uuid4

import pytest
from pydantic import Field

import onceward
from onceward import Approval, Attempt, Catalog, Context, FromIntend, effect, repeatable


def refund(attempt: Attempt, order_id: str, cents: int) -> dict:
    return {"key": attempt.key, "cents": cents}


def test_the_schema_comes_from_hints_and_the_docstring():
    @repeatable
    def search(
        cx: Context,
        json: str,
        limit: Annotated[int, Field(ge=1)] = 10,
        order: Literal["new", "old"] = Field("new", description="Which come first."),
    ) -> OnlyForTypeCheckers:  # noqa: F821
        """Find orders.

        It is slow.

        Args:
            json: The filter.
        """
        return [json, limit, order]

    assert search.description == "Find orders.\n\nIt is slow."
    assert search.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["json"],
        "properties": {
            "json": {"type": "string", "description": "The filter."},
            "limit": {"type": "integer", "minimum": 1, "default": 10},
            "order": {
                "type": "string",
                "enum": ["new", "old"],
                "default": "new",
                "description": "Which come first.",
            },
        },
    }
    with Catalog("memory:", tools=[search]) as catalog:
        assert catalog.submit("search", {"json": "x", "limit": 2.0}).data == ["x", 2, "new"]
        for args in ({"json": 1}, {"json": "x", "other": 1}, {"json": object()}, ["x"]):
            with pytest.raises(onceward.InvalidInput):
                catalog.submit("search", args)
        with pytest.raises(onceward.InvalidInput):
            catalog.submit("no_such_tool")
        with pytest.raises(onceward.NotFound):
            catalog.action("no such id")


def test_dependencies_are_bound_and_hidden():
    class Shop:
        def total(self, order_id: str) -> int:
            return 5900

    def count(connection: socket.socket, table: str) -> str:
        return f"{connection} {table}"

    tools = [repeatable(Shop().total), repeatable(partial(count, connection="db"))]
    with Catalog("memory:", tools=tools) as catalog:
        assert catalog.submit("total", {"order_id": "1"}).data == 5900
        assert list(catalog.tools()[1].parameters["properties"]) == ["table"]
        assert catalog.submit("count", {"table": "orders"}).state == "done"


def test_calling_an_effect_names_the_ways_to_run_and_to_test_it():
    tool = effect(refund)
    with pytest.raises(onceward.UsageError) as raised:
        tool("1043", 5900)
    assert 'catalog.submit("refund"' in str(raised.value)
    assert "refund.function(onceward.Attempt.for_test()" in str(raised.value)
    assert tool.function(Attempt.for_test("k"), "1043", 5900) == {"key": "k", "cents": 5900}


def unhinted(order_id): ...
def starred(*ids: str): ...
def with_socket(connection: socket.socket): ...
def with_context(cx: Context): ...
def with_unknown_type(order: Missing): ...  # noqa: F821
def with_bad_default(cents: int = None): ...  # noqa: RUF013
def with_factory(reference: str = Field(default_factory=lambda: str(uuid4()))): ...
def with_supplied(cents: FromIntend[int]): ...
def finds_by_dollars(attempt: Attempt, dollars: int): ...
def method(self, order_id: str): ...
def generator(order_id: str):
    yield order_id


def in_catalog(*tools):
    return Catalog("memory:", tools=tools)


def late_look_up():
    tool = effect(refund)
    in_catalog(tool)
    tool.look_up(lambda: None)


def circle():
    tool = effect(refund)
    tool.follow_up(tool)(lambda done: {})
    in_catalog(tool)


MISUSES = {
    "as in `order_id: str`": lambda: effect(unhinted),
    "ordinary parameter": lambda: effect(starred),
    "functools.partial": lambda: effect(with_socket),
    "look-up get an Attempt": lambda: effect(with_context),
    "top of the module": lambda: effect(with_unknown_type),
    "does not fit its type": lambda: effect(with_bad_default),
    "nobody approved": lambda: effect(with_factory),
    "bound method": lambda: effect(method),
    "generator": lambda: effect(generator),
    'give name="': lambda: effect(lambda: None),
    "one decorator": lambda: effect(effect(refund)),
    "effect(key='refund-{order_id}')": lambda: effect("refund-{order_id}"),
    "use `{order_id}` or `{cents}`": lambda: effect(key="refund-{order}")(refund),
    "only once, ever": lambda: effect(key="refund-{{ order_id }}")(refund),
    "unpaired brace": lambda: effect(key="refund-{order_id")(refund),
    "remove it, or `key`": lambda: effect(key="{cents}", per_call=True)(refund),
    "no option `setle`": lambda: effect(setle="5m")(refund),
    "is a decorator": lambda: effect(look_up=print)(refund),
    '"20s"': lambda: effect(timeout="20 seconds")(refund),
    "longer than `timeout`": lambda: effect(resend_within="10s")(refund),
    "@refund.look_up": lambda: in_catalog(effect(settle="5m")(refund)),
    "@with_supplied.intend": lambda: in_catalog(effect(with_supplied)),
    "`dollars` cannot be filled": lambda: effect(refund).look_up(finds_by_dollars),
    "above that": late_look_up,
    "break the circle": circle,
    "@onceward.repeatable": lambda: in_catalog(refund),
    "two tools": lambda: in_catalog(effect(refund), effect(refund)),
    'Approval(role="…")': lambda: effect(approval="finance")(refund),
    "no such argument": lambda: effect(approval=Approval(editable=["dollars"]))(refund),
    "needs a `role`": lambda: Approval(quorum=2),
    "function of one dict": lambda: Approval(when=lambda order_id, cents: True),
    "roles=['finance']": lambda: onceward.User("finance-1", roles="finance"),
    '"100ms" to "24h"': lambda: Catalog("memory:", lease=0),
    "'refund' is no tool's name": lambda: in_catalog().submit(refund),
    "onceward.Action or its `id`": lambda: Catalog("memory:", worker=False).wait(7),
    "sqlite://FILE": lambda: Catalog("billing.db"),
}


@pytest.mark.parametrize("fix", MISUSES)
def test_misuse_fails_at_once_and_names_the_fix(fix):
    with pytest.raises(onceward.UsageError) as raised:
        MISUSES[fix]()
    assert fix in str(raised.value)
