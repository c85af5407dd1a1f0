import asyncio
import json

import pytest
from agents import (
    Agent,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    function_tool,
    tool_input_guardrail,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

import onceward
from onceward.openai_agents import apaused, awake, awithdraw, paused, tools, wake

from .bank import GATED, SMALL
from .chat import Chat, Turn, calls_for, refund, reply_to
from .scenarios import PausingScenarios, check_a_kill_in_mid_payment


def fake_model(request):
    last = request.input[-1]
    calls = calls_for(last["content"]) if last.get("role") == "user" else []
    if calls:
        return [function_call(name, args, call_id=id) for id, name, args in calls]
    items = [item for item in request.input if item.get("type") == "function_call_output"]
    text = reply_to(item["output"] for item in items)
    return [assistant_message(text, item_id=f"message-{len(request.input)}")]


def agent_with(tools):
    model = ScriptedModel([ModelStep.respond(fake_model) for _ in range(4)])
    return Agent(name="billing", model=model, tools=tools)


class OpenAiChat(Chat):
    def ask(self, *calls):
        return asyncio.run(self.turn(self.agent(), json.dumps(calls)))

    def resume(self):
        return asyncio.run(self.go_on(lambda state: awake(state, context=self.context())))

    def resume_approved(self):
        async def approve(state):
            for item in state.get_interruptions():
                state.approve(item, always_approve=True)

        return asyncio.run(self.go_on(approve))

    def write_again(self, *calls):
        async def withdraw_and_write(state):
            await awithdraw(state, context=self.context())
            state.add_input(json.dumps(calls))

        history = json.loads((self.folder / "history").read_text())
        if history is None:
            return asyncio.run(self.go_on(withdraw_and_write))
        history.append({"role": "user", "content": json.dumps(calls)})
        return asyncio.run(self.turn(self.agent(), history))

    def context(self):
        return {"chat": self.id}

    def agent(self):
        return agent_with(tools(self.source, scope=lambda context: context["chat"], **self.options))

    async def go_on(self, prepare):
        agent = self.agent()
        state = await RunState.from_string(agent, (self.folder / "pause").read_text())
        await prepare(state)
        return await self.turn(agent, state)

    async def turn(self, agent, input):
        context = None if isinstance(input, RunState) else self.context()
        result = await Runner.run(agent, input, context=context)
        history = None if result.interruptions else result.to_input_list()
        (self.folder / "history").write_text(json.dumps(history))
        if not result.interruptions:
            return Turn([], json.loads(result.final_output))
        state = result.to_state()
        (self.folder / "pause").write_text(state.to_string())
        try:
            return Turn(await apaused(state, context=self.context()), None)
        except onceward.Unavailable:
            return Turn([], None)


class TestOpenAiAgents(PausingScenarios):
    chat_type = OpenAiChat


def test_a_kill_in_mid_payment_pays_once(own_place, bank, order):
    check_a_kill_in_mid_payment(OpenAiChat, own_place, bank, order)


def test_an_input_guardrail_stops_a_call_that_needs_no_approval(place, bank, order):
    @tool_input_guardrail
    def block(data):
        return ToolGuardrailFunctionOutput.reject_content("blocked")

    [tool] = tools(place.source, only=["refund"], scope=order)
    tool.tool_input_guardrails = [block]
    result = Runner.run_sync(agent_with([tool]), json.dumps([refund(order, SMALL)]))
    assert json.loads(result.final_output) == ["blocked"]
    assert place.source.propose(*refund(order, SMALL), scope=order) is None
    assert bank.paid(order) == []


@pytest.mark.parametrize("arguments", ['{"order_id": ', "[1]", '{"cents": NaN}'])
def test_arguments_that_are_not_json_are_read_by_the_model(place, arguments):
    agent = agent_with(tools(place.source))
    state = Runner.run_sync(agent, json.dumps([["refund", arguments]])).to_state()
    assert paused(state) == []
    wake(state)
    assert "Nothing was done" in Runner.run_sync(agent, state).final_output


def test_wake_leaves_other_approvals_alone(catalog, order):
    @function_tool(needs_approval=True)
    def delete_account() -> str:
        return "deleted"

    agent = agent_with([*tools(catalog.source, scope=order), delete_account])
    prompt = json.dumps([refund(order, GATED), ["delete_account", {}]])
    state = Runner.run_sync(agent, prompt).to_state()
    [action] = paused(state)
    catalog.approve(action)
    wake(state)
    result = Runner.run_sync(agent, state)
    assert [item.name for item in result.interruptions] == ["delete_account"]


def test_a_scope_from_the_context_needs_the_context(catalog, order):
    agent = agent_with(tools(catalog.source, scope=lambda context: context))
    result = Runner.run_sync(agent, json.dumps([refund(order, GATED)]), context=order)
    with pytest.raises(onceward.UsageError, match="pass `context=`"):
        wake(result.to_state())
