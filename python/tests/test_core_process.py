"""Threads, event loops, the GIL, signals, exit and fork."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from waiting import wait_until

import onceward
from onceward import Action, Approval, Attempt, Catalog

unix_only = pytest.mark.skipif(os.name != "posix", reason="it needs signals, fork or libc")


@pytest.fixture
def script(tmp_path):
    """Starts Python on a script, in the test's folder."""
    started = []

    def start(code):
        (tmp_path / "script.py").write_text("import onceward\n" + textwrap.dedent(code))
        process = subprocess.Popen(
            [sys.executable, "-u", "script.py"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell ignores Ctrl-C in its background jobs, and children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("form", ["sync", "async", "thread of a coroutine"])
def test_a_function_that_pays_after_its_deadline_is_not_paid_twice(form):
    paid = []

    def pay(attempt: Attempt) -> None:
        if attempt.number == 1:
            # Long enough for the deadline, the backoff, a look-up and a resend.
            time.sleep(3)
        paid.append(attempt.number)

    async def pay_async(attempt: Attempt) -> None:
        if attempt.number == 1:
            await asyncio.sleep(3)
        paid.append(attempt.number)

    async def pay_in_thread(attempt: Attempt) -> None:
        await asyncio.to_thread(pay, attempt)

    function = {"sync": pay, "async": pay_async}.get(form, pay_in_thread)
    refund = onceward.effect(timeout="500ms", settle="100ms")(function)
    refund.look_up(lambda: {"paid": True} if paid else None)
    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit(refund).wait(30).state == "done"
    assert paid == [1]


@pytest.mark.parametrize("form", ["all tasks are cancelled", "future", "task"])
def test_an_attempt_lasts_as_long_as_the_thread_that_sends(form):
    paid = []
    sending = threading.Event()

    def pay(attempt):
        sending.set()
        if attempt.number == 1:
            time.sleep(3)
        paid.append(attempt.number)

    @onceward.effect(timeout="500ms", settle="100ms")
    async def refund(attempt: Attempt):
        if form == "future":
            return ThreadPoolExecutor(1).submit(pay, attempt)
        if form == "task":
            return asyncio.create_task(asyncio.to_thread(pay, attempt))
        await asyncio.to_thread(pay, attempt)

    refund.look_up(lambda: {"paid": True} if paid else None)

    async def main():
        async with Catalog("memory:", tools=[refund]) as catalog:
            action = await catalog.asubmit(refund, wait=0)
            assert await asyncio.to_thread(sending.wait, 30)
            if form == "all tasks are cancelled":
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()
            assert (await action.wait_async(30)).state == "done"

    asyncio.run(main())
    assert paid == [1]


def test_an_effect_can_cancel_itself_as_a_timeout_does():
    @onceward.effect
    async def refund() -> str:
        asyncio.get_running_loop().call_later(0.01, asyncio.current_task().cancel)
        try:
            await asyncio.sleep(10)
        except asyncio.CancelledError:
            return "cancelled"
        return "slept"

    with Catalog("memory:", tools=[refund]) as catalog:
        assert catalog.submit(refund).data == "cancelled"


@pytest.mark.parametrize("wait", [Action.wait, lambda action: asyncio.run(action.wait_async())])
def test_closing_ends_a_wait_in_another_thread(wait):
    refund = onceward.effect(name="refund", approval=Approval("finance"))(lambda: 1)
    with Catalog("memory:", tools=[refund]) as catalog:
        waiting = ThreadPoolExecutor(1).submit(wait, catalog.submit(refund))
        wait_until(lambda: catalog._engine.waits._wakers)
    with pytest.raises(onceward.UsageError, match="closed during this wait"):
        waiting.result(30)


def test_a_coroutine_does_not_start_after_its_deadline():
    started = []
    looked = threading.Event()

    @onceward.effect(timeout="500ms", settle="10ms", look_up_first=True)
    async def refund(attempt: Attempt) -> None:
        started.append(attempt.number)

    refund.look_up(lambda: looked.set())

    async def main():
        async with Catalog("memory:", tools=[refund]) as catalog:
            submit = ThreadPoolExecutor(1).submit(catalog.submit, refund, wait=0)
            # The loop is blocked from before the first attempt until after its deadline.
            assert looked.wait(30)
            time.sleep(1)
            assert (await submit.result().wait_async(30)).state == "done"

    asyncio.run(main())
    assert len(started) == 1
    assert started[0] > 1


@unix_only
@pytest.mark.parametrize("holder", ["tool", "effect", "gate"])
def test_holding_the_gil_for_three_leases_loses_no_thread(script, tmp_path, holder):
    taken_over = []

    def note(*_):
        taken_over.append(True)
        return False

    @onceward.repeatable(name="tool")
    def tool(number: int) -> bool:
        return note()

    @onceward.effect(name="effect")
    def effect(number: int) -> bool:
        return note()

    @onceward.effect(name="gate", approval=Approval(when=note))
    def gate(number: int) -> bool:
        return note()

    effect.look_up(lambda: note())
    # A second process's worker, which takes any thread whose lease runs out.
    with Catalog(f"sqlite://{tmp_path}/a.db", tools=[tool, effect, gate]):
        process = script(f"""
            import ctypes, itertools, os, time

            calls = itertools.count()

            def hold(*_):
                if next(calls) == 0:
                    time.sleep(0.3)  # lets the other actions begin
                    ctypes.PyDLL(None).usleep(3_300_000)  # PyDLL keeps the GIL
                else:
                    time.sleep(0.6)
                return False

            def work(number: int) -> bool:
                return hold()

            tools = [
                onceward.repeatable(name="tool")(work),
                onceward.effect(name="effect")(work),
                onceward.effect(name="gate", approval=onceward.Approval(when=hold))(work),
            ]
            tools[1].look_up(lambda: None)
            with onceward.Catalog("sqlite://a.db", tools=tools, lease="1s", worker=False) as c:
                # More than the runtime has threads.
                numbers = range(os.cpu_count() + 2)
                actions = [c.submit("{holder}", {{"number": n}}, wait=0) for n in numbers]
                print({{action.wait(60).state for action in actions}})
        """)
        assert process.communicate(timeout=90) == ("{'done'}\n", "")
    assert taken_over == []


@unix_only
@pytest.mark.parametrize("wait", ["action.wait()", "asyncio.run(action.wait_async())"])
def test_ctrl_c_interrupts_a_wait(script, wait):
    process = script(f"""
        import asyncio, threading

        refund = onceward.effect(name="refund", approval=onceward.Approval("finance"))(lambda: 1)
        with onceward.Catalog("memory:", tools=[refund]) as catalog:
            action = catalog.submit("refund")
            threading.Timer(0.2, print, ["waiting"]).start()
            try:
                {wait}
            except KeyboardInterrupt:
                print("interrupted", action.refresh().state)
    """)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("interrupted waiting\n", "")


SLOW_REFUND = """
    import asyncio, threading, time

    sending = threading.Event()

    @onceward.effect
    {define} refund() -> str:
        sending.set()
        {sleep}(0.5)
        return "paid"

    catalog = onceward.Catalog("sqlite://a.db", tools=[refund])
    print(catalog.submit("refund", wait=0).id)
    sending.wait()
"""


@unix_only
@pytest.mark.parametrize("form", [("def", "time.sleep"), ("async def", "await asyncio.sleep")])
def test_exit_waits_for_an_attempt_in_flight(script, tmp_path, form):
    process = script(SLOW_REFUND.format(define=form[0], sleep=form[1]))
    action_id, errors = process.communicate(timeout=30)
    assert (process.returncode, errors) == (0, "")
    with Catalog(f"sqlite://{tmp_path}/a.db", worker=False) as catalog:
        assert catalog.action(action_id.strip()).data == "paid"


@unix_only
def test_a_kill_in_mid_payment_is_settled_by_the_next_run(script, tmp_path):
    code = """
        import os, pathlib

        bank = pathlib.Path("bank")

        @onceward.effect(key="refund-{order_id}", timeout="1s", settle="1s")
        def refund(order_id: str) -> None:
            with bank.open("a") as ledger:
                ledger.write("paid")
            os.kill(os.getpid(), 9)

        refund.look_up(lambda: bank.read_text() if bank.exists() else None)
        with onceward.Catalog("sqlite://a.db", tools=[refund], lease="500ms") as catalog:
            print(catalog.submit("refund", {"order_id": "1043"}).wait(30).state)
    """
    assert script(code).wait(30) == -signal.SIGKILL
    assert script(code).communicate(timeout=60)[0] == "done\n"
    assert (tmp_path / "bank").read_text() == "paid"


@unix_only
def test_a_fork_may_come_before_the_first_use_and_not_after(script):
    process = script("""
        import os, sys

        catalog = onceward.Catalog(tools=[onceward.repeatable(name="ping")(lambda: "pong")])

        def in_fork(use):
            if os.fork() == 0:
                try:
                    print(use().state)
                except onceward.UsageError as error:
                    print(error)
                sys.exit()
            assert os.wait()[1] == 0

        in_fork(lambda: catalog.submit("ping"))
        action = catalog.submit("ping")
        in_fork(lambda: catalog.submit("ping"))
        in_fork(action.wait)
        in_fork(lambda: onceward.Catalog("memory:").submit("ping"))
        print(catalog.submit("ping").state)
    """)
    before, *refusals, after = process.communicate(timeout=60)[0].splitlines()
    assert (before, after, len(refusals)) == ("done", "done", 3)
    assert all("after a fork" in refusal and "spawn" in refusal for refusal in refusals)


def test_async_with_runs_coroutines_on_the_callers_loop():
    loops = []

    @onceward.repeatable
    async def where() -> None:
        loops.append(asyncio.get_running_loop())

    async def main():
        async with Catalog("memory:", tools=[where]) as catalog:
            await catalog.asubmit(where)
            with pytest.raises(onceward.UsageError, match="asubmit"):
                catalog.submit(where)
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())


def test_a_repeatable_coroutine_is_cancelled_at_its_timeout():
    cancelled = threading.Event()

    @onceward.repeatable(timeout="500ms")
    async def stuck() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with Catalog("memory:", tools=[stuck]) as catalog:
        assert catalog.submit(stuck).state == "failed"
        assert cancelled.wait(30)


def test_functions_that_block_do_not_wait_for_each_other():
    everyone = threading.Barrier(100, timeout=60)

    @onceward.effect(timeout="60s")
    def meet(number: int) -> None:
        everyone.wait()

    with Catalog("memory:", tools=[meet]) as catalog:
        actions = [catalog.submit(meet, {"number": n}, wait=0) for n in range(100)]
        assert {action.wait(60).state for action in actions} == {"done"}


def test_a_closed_catalog_says_so_and_can_be_entered_again(tmp_path):
    ping = onceward.effect(name="ping")(lambda: "pong")
    catalog = Catalog(f"sqlite://{tmp_path}/a.db", tools=[ping])
    with catalog:
        action = catalog.submit(ping)
    with pytest.raises(onceward.UsageError, match="closed"):
        action.refresh()
    with catalog:
        assert action.refresh().data == "pong"


def test_the_runtimes_logs_go_to_logging(caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with Catalog("memory:", redis=f"redis://127.0.0.1:{deaf.getsockname()[1]}"):
            wait_until(lambda: caplog.records)
    record = caplog.records[0]
    assert (record.name, record.levelno) == ("onceward", logging.WARNING)
    assert record.getMessage().startswith("Redis is unreachable")


def test_importing_loads_no_framework_and_starts_no_thread():
    code = "import onceward, sys, threading; print(threading.active_count(), *sys.modules)"
    threads, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert threads == "1"
    assert not {"httpx", "langgraph", "agents", "pydantic_ai", "crewai"} & set(modules)
