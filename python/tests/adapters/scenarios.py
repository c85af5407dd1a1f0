"""What every adapter must do. A framework's test file inherits these, and names its `Chat`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import onceward

from .bank import DECLINED, GATED, LOST, PATIENCE, SMALL, STUCK, LocalServer, QuietHandler
from .chat import refund


class Scenarios:
    chat_type = None

    @pytest.fixture
    def chat(self, place, tmp_path):
        return self.chat_type(place.source, tmp_path)

    def assert_waits(self, turn, action):
        assert [waiting.id for waiting in turn.open] == [action.id]
        assert turn.read == (None if self.chat_type.can_pause else [action.text])

    def test_pause_approve_resume(self, chat, place, bank, order):
        turn = chat.ask(refund(order, GATED))
        [action] = turn.open
        assert action.state == "waiting"
        self.assert_waits(turn, action)
        assert bank.paid(order) == []

        assert place.approve(action).state == "done"
        turn = chat.resume()
        assert turn.open == []
        assert f"receipt-{order}" in turn.read[-1]
        assert bank.paid(order) == [GATED]

    def test_a_rejection_is_read_by_the_model(self, chat, place, bank, order):
        [action] = chat.ask(refund(order, GATED)).open
        assert place.reject(action, "the goods were not returned").state == "rejected"
        assert "the goods were not returned" in chat.resume_approved().read[-1]
        assert bank.paid(order) == []

    def test_resuming_too_early_keeps_the_one_request(self, chat, place, bank, order):
        [action] = chat.ask(refund(order, GATED)).open
        for _ in range(2):
            turn = chat.resume()
            self.assert_waits(turn, action)
            assert turn.open[0].requests == action.requests
        assert bank.paid(order) == []

        place.approve(action)
        assert f"receipt-{order}" in chat.resume().read[-1]
        assert bank.paid(order) == [GATED]

    def test_the_frameworks_approval_approves_nothing(self, chat, bank, order):
        [action] = chat.ask(refund(order, GATED)).open
        assert chat.resume_approved().read in (None, [action.text])
        assert action.refresh().state == "waiting"
        assert bank.paid(order) == []

    def test_resuming_twice_pays_once(self, chat, place, bank, order):
        [action] = chat.ask(refund(order, GATED)).open
        place.approve(action)
        first = chat.resume()
        second = chat.resume_old_state()
        assert f"receipt-{order}" in first.read[-1]
        assert second == first
        assert bank.paid(order) == [GATED]

    def test_a_call_below_the_gate_is_done_at_once(self, chat, bank, order):
        turn = chat.ask(refund(order, SMALL))
        assert turn.open == []
        assert f"receipt-{order}" in turn.read[-1]
        assert bank.paid(order) == [SMALL]

    def test_a_repeatable_tool_gives_its_data(self, chat, place, order):
        place.source.submit(*refund(order, SMALL))
        turn = chat.ask(["list_refunds", {"order_id": order}])
        assert f"receipt-{order}" in turn.read[-1]

    def test_two_conversations_are_two_actions(self, chat, place, tmp_path_factory, order):
        other = self.chat_type(place.source, tmp_path_factory.mktemp("other"))
        [first] = chat.ask(refund(order, GATED)).open
        [second] = other.ask(refund(order, GATED)).open
        assert first.id != second.id
        assert place.source.submit(*refund(order, GATED), scope=chat.id).id == first.id

    def test_a_refusal_is_read_by_the_model(self, chat, order):
        turn = chat.ask(refund(order, DECLINED))
        assert turn.open == []
        assert "declined" in turn.read[-1]

    def test_doubt_is_not_a_failure(self, place, tmp_path, order):
        seen = []
        turn = self.chat_type(place.source, tmp_path, on_open=seen.append).ask(refund(order, LOST))
        [action] = seen
        assert action.state == "in_doubt"
        assert turn.read in (None, [action.text])

    def test_bad_arguments_are_read_by_the_model(self, chat, bank, order):
        turn = chat.ask(refund(order, "a lot"))
        assert turn.open == []
        assert "Nothing was done" in turn.read[-1]
        assert "cents" in turn.read[-1]
        assert bank.paid(order) == []

    def test_an_outage_is_not_a_failure(self, client, tmp_path, bank, order):
        class Unreachable(onceward.Client):
            def tools(self):
                return client.source.tools()

        class Down(QuietHandler):
            def do_POST(self):
                self.read()
                self.reply(503, {})

        with LocalServer(Down) as down:
            source = Unreachable(down.url, "any-token", retry_for=0)
            turn = self.chat_type(source, tmp_path).ask(refund(order, SMALL))
        assert turn.read is None or "may be done" in turn.read[-1]

        turn = self.chat_type(client.source, tmp_path).resume()
        assert f"receipt-{order}" in turn.read[-1]
        assert bank.paid(order) == [SMALL]


class PausingScenarios(Scenarios):
    def test_two_calls_wait_and_are_decided_apart(self, chat, place, bank, order):
        turn = chat.ask(refund(order, GATED), refund(order, GATED + 1))
        first, second = sorted(turn.open, key=lambda action: action.args["cents"])
        place.approve(second)
        self.assert_waits(chat.resume(), first)
        place.reject(first, "one is enough")
        assert len(chat.resume().read) == 2
        assert bank.paid(order) == [GATED + 1]

    def test_without_pausing_the_model_is_told(self, place, tmp_path, order):
        seen = []
        chat = self.chat_type(place.source, tmp_path, pause=False, on_open=seen.append)
        turn = chat.ask(refund(order, GATED))
        [action] = seen
        assert action.state == "waiting"
        assert turn.read == [action.text]

    def test_a_new_message_withdraws_the_request(self, chat, place, bank, order):
        [action] = chat.ask(refund(order, GATED)).open
        [read] = chat.write_again().read
        assert "withdrawn" in read
        assert action.refresh().state == "cancelled"
        assert action.refresh().requests == ()
        with pytest.raises(onceward.Conflict):
            place.approve(action)

        [again] = chat.write_again(refund(order, GATED)).open
        assert again.state == "waiting"
        place.approve(again)
        assert f"receipt-{order}" in chat.resume().read[-1]
        assert bank.paid(order) == [GATED]

    def test_a_new_message_can_ask_for_the_same_again(self, chat, order):
        [action] = chat.ask(refund(order, GATED)).open
        [again] = chat.write_again(refund(order, GATED)).open
        assert again.state == "waiting"
        assert again.requests[0].id != action.requests[0].id

        again.cancel()
        assert chat.resume().read[-1] == again.refresh().text

    def test_a_new_message_after_the_approval_reads_the_payment(self, chat, place, bank, order):
        [action] = chat.ask(refund(order, GATED)).open
        place.approve(action)
        [read] = chat.write_again().read
        assert f"receipt-{order}" in read
        assert bank.paid(order) == [GATED]

    def test_a_new_message_does_not_hide_a_payment_in_doubt(self, chat, place, order):
        call = ["tip", {"order_id": order, "cents": LOST}]
        chat.ask(call)
        read = chat.write_again().read
        action = place.source.submit(*call, scope=chat.id)
        assert action.state == "in_doubt"
        assert read == [action.text]

    def test_what_staff_cancelled_stays_cancelled(self, chat, order):
        [action] = chat.ask(refund(order, GATED)).open
        text = action.cancel().text
        assert chat.resume().read == [text]
        assert chat.write_again(refund(order, GATED)).read == [text, text]


def check_a_kill_in_mid_payment(chat_type, place, bank, order):
    """Kills the agent's process, and the server, after the bank has paid and before it replies."""
    call = refund(order, STUCK)
    bank.is_stuck.clear()
    arguments = [chat_type.__module__, chat_type.__name__, place.folder, bank.url]
    child = subprocess.Popen(
        [sys.executable, "-m", "adapters.chat", *arguments, place.hand_over(), json.dumps(call)],
        cwd=Path(__file__).parent.parent,
    )
    try:
        assert bank.is_stuck.wait(PATIENCE)
    finally:
        child.kill()
        place.stop()
    assert child.wait() == -signal.SIGKILL

    place.start()
    chat = chat_type(place.source, place.folder)
    turn = chat.recover(call)
    if turn.open:
        assert turn.open[0].wait(PATIENCE).state == "done"
        turn = chat.resume()
    assert f"receipt-{order}" in turn.read[-1]
    assert bank.paid(order) == [STUCK]
