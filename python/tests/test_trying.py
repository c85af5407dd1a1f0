"""Test cases and replays."""

import asyncio

import pytest

import onceward
from onceward import Approval, Catalog, Context, Intent, ModelOutput, ReactAgent, User
from onceward.testing import CasesFailed, Replay, ScriptedModel, arun_cases, run_cases

CASE = """
user: Refund 7
model:
  - { call: lookup, args: { order: "7" } }
  - { call: refund, args: { order: "7", cents: 900 } }
  - Refunded.
tools:
  lookup: { returns: lost }
  refund: { returns: re_1 }
facts:
  order: { returns: { id: "7" } }
people: approve
expect:
  asked: { tool: refund, role: finance }
  sent: { key: refund-7 }
"""


def shop(url, reached, cents=900, role="finance"):
    @onceward.repeatable
    def lookup(order: str) -> str:
        """Look up an order."""
        reached.append("lookup")
        return "lost"

    @onceward.effect(approval=Approval(role=role), look_up_first=True)
    def refund(order: str, cents: int) -> str:
        """Refund an order."""
        reached.append("refund")
        return "re_1"

    @refund.look_up
    def find(attempt: onceward.Attempt) -> None:
        reached.append("find")

    @refund.intend
    def check(cx: Context, order: str) -> Intent:
        found = cx.fact("order", ["order"], lambda: reached.append("fact") or {"id": order})
        return Intent(key=f"refund-{found['id']}", facts={"order": found})

    calls = [
        ModelOutput.call("lookup", order="7"),
        ModelOutput.call("refund", order="7", cents=cents),
    ]
    agent = ReactAgent(ScriptedModel([*calls, "Refunded."]), tools=[lookup, refund])
    return Catalog(url, agents={"billing": agent})


def test_a_case_enters_no_python_tool(tmp_path):
    case, reached, url = tmp_path / "case.yaml", [], f"sqlite://{tmp_path}/shop.db"
    case.write_text(CASE)
    [report] = run_cases(shop(url, reached), tmp_path, crash=True)
    assert report.crashes > 10
    [report] = asyncio.run(arun_cases(shop(url, reached), case, repeat=2))
    assert report.passes == 2

    with pytest.raises(CasesFailed, match='role is "support", not "finance"'):
        run_cases(shop(url, reached, role="support"), case)
    case.write_text(CASE.replace('{ returns: { id: "7" } }', "{ refused: no such order }"))
    with pytest.raises(CasesFailed, match="refused: no such order"):
        run_cases(shop(url, reached), case)
    case.write_text(CASE.replace("people", "persons"))
    with pytest.raises(onceward.InvalidInput, match=r"case\.yaml:12"):
        run_cases(shop(url, reached), case)
    assert reached == []
    assert not (tmp_path / "shop.db").exists()


def test_a_replay_enters_no_python_tool(tmp_path):
    served, reached, url = [], [], f"sqlite://{tmp_path}/shop.db"
    with shop(url, served) as catalog:
        thread = catalog.start("billing", "Refund 7")
        finance = User("finance-1", roles=["finance"])
        thread.answer(thread.requests[0].id, {"approved": True}, user=finance)
    assert set(served) == {"lookup", "fact", "find", "refund"}

    same = Replay(shop(url, reached), since="7d")
    assert same.estimate().threads == 1
    assert [(one.differences, one.stopped) for one in same] == [([], None)]
    (tmp_path / "saved.yaml").write_text(same.to_case(thread.id))
    run_cases(shop(url, reached), tmp_path / "saved.yaml")

    async def changed():
        return [one async for one in Replay(shop(url, reached, cents=450), [thread.id])]

    [replayed] = asyncio.run(changed())
    assert replayed.differences[0].now["args"]["cents"] == 450
    assert "nobody has approved" in replayed.stopped
    assert reached == []


def test_a_thread_has_its_usage_and_its_cost():
    reply = ModelOutput("Hello.", input_tokens=500_000, output_tokens=250_000)
    agents = {"desk": ReactAgent(ScriptedModel([reply]))}
    prices = {"scripted": {"input": 2, "output": 8}}
    with Catalog("memory:", agents=agents, prices=prices) as catalog:
        thread = catalog.start("desk", "Hi")
    assert (thread.usage["scripted"]["output_tokens"], thread.cost) == (250_000, 3.0)
    with pytest.raises(onceward.UsageError, match="prices of `scripted`"):
        Catalog("memory:", prices={"scripted": {"input": 2}})
