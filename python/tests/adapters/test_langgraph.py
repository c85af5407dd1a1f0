import asyncio
import json

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

import onceward
from onceward.langgraph import WithdrawOnNewMessage, apaused, atools, paused, tools

from .bank import GATED, SMALL
from .chat import Chat, Turn, calls_for, refund, reply_to
from .scenarios import PausingScenarios, check_a_kill_in_mid_payment


class FakeModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "fake"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        # Providers refuse a history in which a call is not followed by its result.
        for place, message in enumerate(messages):
            call_ids = {call["id"] for call in getattr(message, "tool_calls", [])}
            results = messages[place + 1 :][: len(call_ids)]
            assert {getattr(result, "tool_call_id", None) for result in results} == call_ids

        last = messages[-1]
        calls = calls_for(last.content) if isinstance(last, HumanMessage) else []
        if calls:
            tool_calls = [{"id": id, "name": name, "args": args} for id, name, args in calls]
            reply = AIMessage("", tool_calls=tool_calls)
        else:
            reply = AIMessage(reply_to(m.content for m in messages if isinstance(m, ToolMessage)))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def message(*calls):
    return {"messages": [HumanMessage(json.dumps(calls))]}


class SyncChat(Chat):
    def ask(self, *calls):
        # Nothing is saved until the run stops, so a kill loses the call and its id.
        return self.turn(message(*calls), durability="exit")

    def resume(self):
        return self.turn(None)

    def resume_approved(self):
        return self.turn(Command(resume={"approved": True}))

    def resume_old_state(self):
        with SqliteSaver.from_conn_string(str(self.folder / "graph.db")) as saver:
            agent = self.agent(tools(self.source), saver)
            history = list(agent.get_state_history(self.config()))
        pause = next(state for state in history if state.next == ("tools",))
        return self.turn(None, pause.config)

    def write_again(self, *calls):
        return self.turn(message(*calls))

    def config(self):
        return {"configurable": {"thread_id": self.id}}

    def agent(self, tools, saver):
        middleware = [WithdrawOnNewMessage(tools)]
        return create_agent(FakeModel(), tools, middleware=middleware, checkpointer=saver)

    def turn(self, input, config=None, **options):
        result, actions = self.invoke(input, config or self.config(), options)
        if "__interrupt__" in result:
            return Turn(actions, None)
        return Turn(actions, json.loads(result["messages"][-1].content))

    def invoke(self, input, config, options):
        with SqliteSaver.from_conn_string(str(self.folder / "graph.db")) as saver:
            agent = self.agent(tools(self.source, **self.options), saver)
            result = agent.invoke(input, config, **options)
        return result, paused(self.source, result)


class AsyncChat(SyncChat):
    def ask(self, *calls):
        # The call is saved before it runs, so after a kill it is resumed.
        return self.turn(message(*calls), durability="sync")

    def recover(self, *calls):
        return self.resume()

    def invoke(self, input, config, options):
        async def run():
            async with AsyncSqliteSaver.from_conn_string(str(self.folder / "graph.db")) as saver:
                agent = self.agent(await atools(self.source, **self.options), saver)
                result = await agent.ainvoke(input, config, **options)
            return result, await apaused(self.source, result)

        return asyncio.run(run())


class TestSync(PausingScenarios):
    chat_type = SyncChat


class TestAsync(PausingScenarios):
    chat_type = AsyncChat


@pytest.mark.parametrize("chat_type", [SyncChat, AsyncChat])
def test_a_kill_in_mid_payment_pays_once(chat_type, own_place, bank, order):
    check_a_kill_in_mid_payment(chat_type, own_place, bank, order)


def test_a_tool_node_pauses_and_resumes(place, bank, order):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [FakeModel().invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools(place.source)))
    graph.add_edge(START, "model")
    graph.add_edge("model", "tools")
    app = graph.compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": order}}

    *_, update = app.stream(message(refund(order, SMALL), refund(order, GATED)), config)
    [action] = paused(place.source, update)
    assert paused(place.source, app.get_state(config)) == [action]
    place.approve(action)
    result = app.invoke(None, config)["messages"][-1]
    assert result.artifact["onceward"]["state"] == "done"
    assert bank.paid(order) == [SMALL, GATED]


def test_a_run_that_cannot_be_resumed_tells_the_model(catalog, order):
    agent = create_agent(FakeModel(), tools(catalog.source))
    result = agent.invoke(message(refund(order, GATED)))
    action = catalog.source.submit(*refund(order, GATED))
    assert json.loads(result["messages"][-1].content) == [action.text]

    [tool] = tools(catalog.source, only=["refund"])
    assert tool.invoke(action.args, {"configurable": {"thread_id": order}}) == action.text


def test_the_model_sees_the_tools_own_schema(place):
    for tool, spec in zip(tools(place.source), place.source.tools(), strict=True):
        shown = convert_to_openai_tool(tool)["function"]
        assert (shown["name"], shown["description"]) == (spec.name, spec.description)
        assert shown["parameters"]["required"] == spec.parameters["required"]


def test_scope_and_metadata_can_come_from_the_config(client, order):
    def ticket(config):
        return config["configurable"]["ticket"]

    [tool] = tools(
        client.source,
        only=["refund"],
        scope=ticket,
        metadata=lambda config: {"ticket": ticket(config)},
    )
    name, args = refund(order, GATED)
    text = tool.invoke(args, {"configurable": {"ticket": order}})
    # With other metadata, the text of a repeat would say so.
    assert client.source.submit(name, args, scope=order, metadata={"ticket": order}).text == text
    assert client.source.submit(name, args, scope=order, metadata={"ticket": 0}).text != text

    with pytest.raises(onceward.UsageError, match="1 to 512 bytes"):
        tool.invoke(args, {"configurable": {"ticket": "x" * 513}})


def test_a_fault_in_on_open_does_not_fail_the_call(catalog, tmp_path, order, caplog):
    chat = SyncChat(catalog.source, tmp_path, on_open=lambda action: 1 / 0)
    assert len(chat.ask(refund(order, GATED)).open) == 1
    assert "ZeroDivisionError" in caplog.text


def test_misuse_names_the_fix(catalog):
    with pytest.raises(onceward.UsageError, match="The tools are: list_refunds, refund"):
        tools(catalog.source, only=["refunds"])
    with pytest.raises(onceward.UsageError, match=r"only=\['refund'\]"):
        tools(catalog.source, only="refund")
    with pytest.raises(onceward.UsageError, match="not a list"):
        tools([])
    with pytest.raises(onceward.UsageError, match="the list that"):
        WithdrawOnNewMessage([])
