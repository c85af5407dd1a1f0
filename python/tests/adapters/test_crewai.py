import asyncio
import json
import os
import re
import tempfile
import threading
from pathlib import Path

import pytest

# CrewAI makes its folder as it is imported.
STORAGE = tempfile.TemporaryDirectory()
os.environ.setdefault("CREWAI_STORAGE_DIR", STORAGE.name)

from crewai import Agent, BaseLLM, Crew, Task  # noqa: E402
from crewai.utilities.agent_utils import convert_tools_to_openai_schema  # noqa: E402

from onceward.crewai import tools  # noqa: E402

from .bank import GATED, PATIENCE, SMALL  # noqa: E402
from .chat import Chat, Turn, calls_for, refund, reply_to  # noqa: E402
from .scenarios import Scenarios, check_a_kill_in_mid_payment  # noqa: E402

# CrewAI warns of its own use of its own fields.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:crewai.*")


class NativeModel(BaseLLM):
    message: str

    def supports_function_calling(self):
        return True

    def call(self, messages, *_args, **_options):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        if results:
            return reply_to(results)
        return [
            {"id": id, "function": {"name": name, "arguments": json.dumps(args)}}
            for id, name, args in calls_for(self.message)
        ]

    async def acall(self, messages, *_args, **_options):
        return self.call(messages)


class TextModel(NativeModel):
    """A model with no tool calls of its own, which CrewAI prompts to write them as text."""

    def supports_function_calling(self):
        return False

    def call(self, messages, *_args, **_options):
        replies = [message["content"] for message in messages if message["role"] == "assistant"]
        if replies:
            result = replies[-1].partition("Observation: ")[2].partition("\n\n")[0]
            return f"Thought: I know it.\nFinal Answer: {reply_to([result.strip()])}"
        [(_, name, args)] = calls_for(self.message)
        return f"Thought: I call it.\nAction: {name}\nAction Input: {json.dumps(args)}"


def crew_with(tools, model):
    agent = Agent(role="Billing", goal="Refund", backstory="A clerk", llm=model, tools=tools)
    task = Task(description="Handle the ticket.", expected_output="A reply", agent=agent)
    return Crew(agents=[agent], tasks=[task], cache=True, tracing=False)


class NativeChat(Chat):
    can_pause = False
    model_type = NativeModel

    def ask(self, *calls):
        (self.folder / "message").write_text(json.dumps(calls))
        return self.resume()

    def resume(self):
        actions = []

        def on_open(action):
            actions.append(action)
            self.options.get("on_open", id)(action)

        model = self.model_type(model="fake", message=(self.folder / "message").read_text())
        crew = crew_with(tools(self.source, scope=lambda: self.id, on_open=on_open), model)
        return Turn(actions, json.loads(self.kick_off(crew).raw))

    def kick_off(self, crew):
        return crew.kickoff()


class TextChat(NativeChat):
    model_type = TextModel


class AsyncChat(NativeChat):
    def kick_off(self, crew):
        return asyncio.run(crew.akickoff())


class TestNativeCalls(Scenarios):
    chat_type = NativeChat


class TestTextCalls(Scenarios):
    chat_type = TextChat


class TestAsync(Scenarios):
    chat_type = AsyncChat


def test_a_kill_in_mid_payment_pays_once(own_place, bank, order):
    check_a_kill_in_mid_payment(NativeChat, own_place, bank, order)


def test_the_cache_does_not_keep_waiting(place, bank, order):
    actions = []
    model = NativeModel(model="fake", message=json.dumps([refund(order, GATED)]))
    crew = crew_with(tools(place.source, on_open=actions.append), model)
    assert json.loads(crew.kickoff().raw) == [actions[0].text]
    place.approve(actions[0])
    assert f"receipt-{order}" in crew.kickoff().raw
    assert bank.paid(order) == [GATED]


def test_a_new_crew_with_no_scope_finds_the_same_action(catalog, bank, order):
    model = NativeModel(model="fake", message=json.dumps([refund(order, SMALL)]))
    crew = crew_with(tools(catalog.source), model)
    for output in [crew.kickoff(), crew.copy().kickoff()]:
        assert f"receipt-{order}" in output.raw
    assert bank.paid(order) == [SMALL]


@pytest.mark.parametrize("form", ["sync", "async"])
def test_hold_keeps_the_call_until_a_person_decides(form, place, order):
    approvers = []

    def approve_meanwhile(action):
        approvers.append(threading.Thread(target=place.approve, args=[action]))
        approvers[0].start()

    [tool] = tools(place.source, only=["refund"], hold=PATIENCE, on_open=approve_meanwhile)
    _, args = refund(order, GATED)
    text = tool.run(**args) if form == "sync" else asyncio.run(tool.arun(**args))
    approvers[0].join()
    assert f"receipt-{order}" in text


def test_the_model_sees_the_tools_own_schema(place):
    [schema], _, _ = convert_tools_to_openai_schema(tools(place.source, only=["refund"]))
    properties = schema["function"]["parameters"]["properties"]
    types = {name: shown["type"] for name, shown in properties.items()}
    assert types == {"order_id": "string", "cents": "integer"}


def test_the_example_in_the_docs_runs(catalog, bank):
    page = Path(__file__).parents[3] / "docs/how-to/python-frameworks.md"
    [code] = re.findall(r"## CrewAI\n.*?```python\n(.*?)```", page.read_text(), re.DOTALL)
    model = NativeModel(model="fake", message=json.dumps([refund("1046", GATED)]))
    names = {"catalog": catalog.source, "llm": model, "approve": catalog.approve}
    exec(code, names)
    assert "receipt-1046" in names["result"].raw
    assert bank.paid("1046") == [GATED]
