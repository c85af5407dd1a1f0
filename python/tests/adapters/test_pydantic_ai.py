import json

from pydantic import TypeAdapter
from pydantic_ai import Agent, DeferredToolRequests, Tool
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel

from onceward.pydantic_ai import paused, tools, wake, withdraw

from .bank import GATED
from .chat import Chat, Turn, calls_for, refund, reply_to
from .scenarios import PausingScenarios, check_a_kill_in_mid_payment

SAVED = TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests | None])


def fake_model(messages, info):
    last = messages[-1].parts[-1]
    calls = calls_for(last.content) if isinstance(last, UserPromptPart) else []
    if calls:
        return ModelResponse([ToolCallPart(name, args, id) for id, name, args in calls])
    parts = [part for message in messages for part in message.parts]
    results = [part.content for part in parts if isinstance(part, ToolReturnPart)]
    return ModelResponse([TextPart(reply_to(results))])


def agent_with(tools):
    return Agent(FunctionModel(fake_model), tools=tools, output_type=[str, DeferredToolRequests])


class PydanticChat(Chat):
    def ask(self, *calls):
        return self.turn(json.dumps(calls), conversation_id=self.id)

    def resume(self):
        history, requests = self.load("pause")
        return self.turn(message_history=history, deferred_tool_results=wake(requests))

    def write_again(self, *calls):
        history, requests = self.load("latest")
        results = requests and withdraw(self.source, requests)
        return self.turn(json.dumps(calls), message_history=history, deferred_tool_results=results)

    def load(self, name):
        return SAVED.validate_json((self.folder / name).read_bytes())

    def turn(self, prompt=None, **options):
        result = agent_with(tools(self.source, **self.options)).run_sync(prompt, **options)
        requests = None if isinstance(result.output, str) else result.output
        saved = SAVED.dump_json((result.all_messages(), requests))
        (self.folder / "latest").write_bytes(saved)
        actions = paused(self.source, result.output)
        if requests is None:
            return Turn(actions, json.loads(result.output))
        (self.folder / "pause").write_bytes(saved)
        return Turn(actions, None)


class TestPydanticAi(PausingScenarios):
    chat_type = PydanticChat


def test_a_kill_in_mid_payment_pays_once(own_place, bank, order):
    check_a_kill_in_mid_payment(PydanticChat, own_place, bank, order)


def test_wake_and_withdraw_leave_other_approvals_alone(catalog, order):
    other = Tool(lambda: "deleted", name="delete_account", requires_approval=True)
    agent = agent_with([*tools(catalog.source), other])
    requests = agent.run_sync(json.dumps([refund(order, GATED), ["delete_account", {}]])).output
    ids = {call.tool_name: call.tool_call_id for call in requests.approvals}
    assert len(ids) == 2
    assert list(wake(requests).approvals) == [ids["refund"]]
    assert list(withdraw(catalog.source, requests).to_tool_call_results()) == [ids["refund"]]


def test_arguments_of_any_name_reach_onceward(catalog, tmp_path):
    turn = PydanticChat(catalog.source, tmp_path).ask(["refund", {"context": 1, "self": 2}])
    assert "Nothing was done" in turn.read[-1]


def test_arguments_that_are_no_object_are_read_by_the_model(catalog, tmp_path):
    turn = PydanticChat(catalog.source, tmp_path).ask(["refund", "[1]"])
    assert turn.open == []
    assert turn.read is not None
