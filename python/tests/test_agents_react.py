"""ReactAgent, models, prompt files, typed values and streams."""

import asyncio
import json
import threading
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import BaseModel, field_validator

import onceward
from onceward import Attempt, Catalog, FunctionModel, Model, ModelOutput, Prompt, ReactAgent, User
from onceward.testing import FakeBank, ScriptedModel

FINANCE = User("finance-1", roles=["finance"])
CHARGE = ModelOutput.call("charge", order_id=1043)


def catalog_of(agent, **settings):
    return Catalog("memory:", agents={"agent": agent}, **settings)


def charge_tool(bank, **options):
    @onceward.effect(key="charge-{order_id}", **options)
    def charge(attempt: Attempt, order_id: int):
        """Charge an order."""
        return bank.pay(attempt, 5900)

    return charge


def test_a_model_that_asks_twice_pays_once():
    bank = FakeBank()
    model = ScriptedModel([CHARGE, CHARGE, "It is paid."])
    with catalog_of(ReactAgent(model, system="Be brief.", tools=[charge_tool(bank)])) as catalog:
        thread = catalog.start("agent", "Charge 1043", metadata={"ticket": 7}, name="first")

    assert (thread.state, thread.text) == ("finished", "It is paid.")
    assert (thread.name, thread.metadata, thread.owner) == ("first", {"ticket": 7}, "local")
    assert [payment.key for payment in bank.payments] == ["charge-1043"]
    (effect,) = thread.effects
    assert (effect.state, effect.args, effect.attempts) == ("done", {"order_id": 1043}, 1)
    request = model.requests[1]
    assert (request.system, request.tools[0]["name"]) == ("Be brief.", "charge")
    assert [message.role for message in request.messages] == ["user", "assistant"]
    assert request.messages[1].calls == tuple(CHARGE.calls)
    assert "5900" in request.last_results[0].text


def test_only_the_role_approves_and_a_busy_thread_takes_no_turn():
    bank = FakeBank()
    charge = charge_tool(bank, approval=onceward.Approval(role="finance"))
    with catalog_of(ReactAgent(ScriptedModel([CHARGE, "Paid."]), tools=[charge])) as catalog:
        thread = catalog.start("agent", "Charge 1043")
        (request,) = thread.requests
        with pytest.raises(onceward.Forbidden):
            thread.answer(request, {"approved": True})
        with pytest.raises(onceward.InvalidInput):
            thread.answer(request, "yes", user=FINANCE)
        with pytest.raises(onceward.NotFound):
            thread.answer(request, {"approved": True}, user=User("f", ["finance"], "other"))
        with pytest.raises(onceward.Conflict):
            thread.send("Hurry")
        assert bank.payments == []

        elsewhere = catalog.thread(thread.id)
        assert elsewhere.answer(request.id, {"approved": True}, user=FINANCE) == "finished"
        assert (thread.state, thread.refresh()) == ("waiting", "finished")
        assert thread.effects[0].approvers == ["finance-1"]
    assert len(bank.payments) == 1


@pytest.mark.parametrize(("end", "state"), [("dismiss", "finished"), ("cancel", "cancelled")])
def test_a_dismissal_or_a_cancel_pays_nothing(end, state):
    bank = FakeBank()
    charge = charge_tool(bank, approval=onceward.Approval())
    with catalog_of(ReactAgent(ScriptedModel([CHARGE, "No."]), tools=[charge])) as catalog:
        thread = catalog.start("agent", "Charge 1043")
        ended = thread.dismiss(thread.requests[0]) if end == "dismiss" else thread.cancel()
    assert (ended, thread.requests, bank.payments) == (state, [], [])


def test_a_report_settles_doubt_and_a_release_frees_the_key():
    bank = FakeBank()
    bank.fail_next("lose_reply")
    agent = ReactAgent(ScriptedModel([CHARGE, "Paid."]), tools=[charge_tool(bank)])
    with catalog_of(agent, worker=False) as catalog:
        thread = catalog.start("agent", "Charge 1043")
        assert (thread.state, thread.effects[0].state) == ("failed", "in_doubt")
        assert thread.wake_at is not None
        assert thread.report_done(thread.effects[0], {"id": "ch_1"}) == "finished"
        assert thread.effects[0].data == {"id": "ch_1"}

        thread.report_failed(thread.effects[0], "it bounced")
        assert thread.effects[0].has_alarm
        thread.acknowledge(thread.effects[0], "seen")
        assert not thread.effects[0].has_alarm

        catalog.start("agent", "Charge 1043")
        assert len(bank.payments) == 1
        thread.release(thread.effects[0], "it bounced")
        catalog.start("agent", "Charge 1043")
        assert len(bank.payments) == 2


def test_a_follow_up_runs_without_the_model():
    bank, mails = FakeBank(), []
    charge = charge_tool(bank)

    @onceward.effect
    def mail(cents: int):
        mails.append(cents)

    @charge.follow_up(mail)
    def receipt(done):
        return {"cents": done.data["amount_cents"]}

    with catalog_of(ReactAgent(ScriptedModel([CHARGE, "Paid."]), tools=[charge])) as catalog:
        assert catalog.start("agent", "Charge 1043").state == "finished"
    assert mails == [5900]


def test_a_write_with_an_idempotency_key_is_recorded_once():
    with catalog_of(ReactAgent(ScriptedModel(["One.", "Two.", "Three."]))) as catalog:
        thread = catalog.start("agent", "Hi", idempotency_key="a")
        assert catalog.start("agent", "Hi", idempotency_key="a").id == thread.id
        for _ in range(2):
            thread.send("More", idempotency_key="b")
        assert (thread.text, thread.trace.turn) == ("Two.", 2)
        with pytest.raises(onceward.Conflict):
            thread.send("Other", idempotency_key="b")
        assert [found.id for found in catalog.threads(state="finished")] == [thread.id]
        assert catalog.threads(owner="someone") == []


class Verdict(BaseModel):
    due: date
    cents: int

    @field_validator("cents")
    @classmethod
    def whole_euros(cls, cents):
        if cents % 100:
            raise ValueError("use whole euros")
        return cents


def test_typed_output_passes_its_validators_or_the_model_is_asked_again():
    replies = [
        "Sure!",
        '{"due": "2030-01-02", "cents": 150}',
        '{"due": "2030-01-02", "cents": 200}',
    ]
    model = ScriptedModel(replies)
    with catalog_of(ReactAgent(model, output=Verdict)) as catalog:
        thread = catalog.start("agent", "Decide")
    assert thread.output(Verdict) == Verdict(due=date(2030, 1, 2), cents=200)
    assert thread.output() == {"due": "2030-01-02", "cents": 200}
    assert "use whole euros" in model.requests[2].messages[-1].text
    assert model.requests[0].output_schema["required"] == ["due", "cents"]

    with catalog_of(
        ReactAgent(ScriptedModel(replies), output=Verdict, output_retries=1)
    ) as catalog:
        thread = catalog.start("agent", "Decide")
    assert (thread.state, thread.output(Verdict)) == ("failed", None)


def test_a_bad_input_is_refused_and_nothing_is_recorded():
    model = ScriptedModel(["Noted."])
    agents = {"typed": ReactAgent(model, input=Verdict), "chat": ReactAgent(model)}
    with Catalog("memory:", agents=agents) as catalog:
        for agent, input in [("typed", {"cents": 100}), ("chat", " "), ("chat", object())]:
            with pytest.raises(onceward.InvalidInput):
                catalog.start(agent, input)
        with pytest.raises(onceward.OncewardError, match="use whole euros"):
            catalog.start("typed", {"due": "2030-01-02", "cents": 150})
        with pytest.raises(onceward.NotFound):
            catalog.start("other", "Hi")
        with pytest.raises(onceward.NotFound):
            catalog.thread("no id")
        with pytest.raises(onceward.UsageError, match="no option `modle`"):
            catalog.start("chat", "Hi", modle="x")
        assert catalog.threads() == []

        verdict = Verdict(due=date(2030, 1, 2), cents=100)
        assert catalog.start("typed", verdict).trace.input(Verdict) == verdict


def test_a_prompt_file_gets_the_turns_variables_and_the_models_variant(tmp_path):
    file = tmp_path / "desk.yaml"
    file.write_text(
        'system: Help {{ user }}.\ninput: "Complaint: {{ message }}"\n'
        "variants:\n  small:\n    system: Help {{ user }} briefly.\n"
    )
    with pytest.raises(onceward.UsageError, match="user"):
        Prompt(file)
    large, small = ScriptedModel(["A"], name="large"), ScriptedModel(["B"], name="small")
    agent = ReactAgent(
        large,
        models=[small],
        prompt=Prompt(file, ["user"]),
        variables=lambda turn: {"user": turn.owner},
    )
    with catalog_of(agent) as catalog:
        assert catalog.by(User("u-1")).start("agent", "{{ 1 }}").text == "A"
        assert catalog.start("agent", "Late", model="small").text == "B"
    assert large.requests[0].system == "Help u-1."
    assert large.requests[0].last_user_text == "Complaint: {{ 1 }}"
    assert small.requests[0].system == "Help local briefly."


def test_a_models_exception_is_retried_unless_it_is_permanent():
    with catalog_of(ReactAgent(ScriptedModel([OSError("down"), "Up."])), worker=False) as catalog:
        thread = catalog.start("agent", "Hi")
        assert "OSError: down" in thread.failure
        assert thread.wake_at is not None
        assert (thread.resume(), thread.text) == ("finished", "Up.")
        thread.send("More")
        assert "reply 2 is due" in thread.failure
        assert thread.wake_at is None


def test_a_fallback_answers_and_a_long_history_is_summarised():
    def down(request):
        raise OSError("down")

    spare = FunctionModel(lambda request: "word " * 100)
    summarize = onceward.Summarizer(ScriptedModel(["They chatted."]), threshold_tokens=100)
    agent = ReactAgent(FunctionModel(down, fallback=spare), summarize=summarize)
    with catalog_of(agent) as catalog:
        thread = catalog.start("agent", "Hi")
        assert thread.send("More") == "finished"
    summaries = [event.body["text"] for event in thread.trace if event.kind == "Summary"]
    assert summaries == ["They chatted."]


@pytest.fixture
def vendor():
    """A Chat Completions server. It gives its URL, and the requests that it got."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append((self.headers.get("Authorization"), body))
            message = {"role": "assistant", "content": "Hello."}
            reply = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", seen
        server.shutdown()


def test_a_vendors_model_sends_the_environments_key_only_to_the_environments_host(
    vendor, monkeypatch
):
    url, seen = vendor
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    own = Model("openai:b", base_url=url, stream=False, options={"temperature": 0}, timeout="5s")
    with catalog_of(ReactAgent(Model("openai:a", stream=False), models=[own])) as catalog:
        assert catalog.start("agent", "Hi").text == "Hello."
        assert catalog.start("agent", "Hi", model="b").text == "Hello."
    assert [(key, body["model"]) for key, body in seen] == [("Bearer test-key", "a"), (None, "b")]
    assert seen[1][1]["temperature"] == 0


@onceward.repeatable
def search(context: onceward.Context) -> str:
    """Search."""
    context.progress("searching")
    return "found"


def searcher():
    model = ScriptedModel([ModelOutput.call("search"), "It has shipped.", "Bye."])
    return ReactAgent(model, tools=[search])


def events_in(updates):
    return [update for update in updates if isinstance(update, onceward.Event)]


def check_stream(updates, thread):
    deltas = [update.text for update in updates if isinstance(update, onceward.Delta)]
    assert deltas == ["It ", "has ", "shipped."]
    assert onceward.Progress("searching") in updates
    events = events_in(updates)
    assert events == thread.trace[1:]
    assert (thread.state, events[-1].kind) == ("finished", "Finished")


def test_a_stream_gives_deltas_progress_and_every_event():
    with catalog_of(searcher()) as catalog:
        thread = catalog.open_thread("agent")
        stream = thread.stream("Where is it?")
        check_stream(list(stream), thread)
        assert events_in(stream) == thread.trace[1:]
        assert events_in(thread.updates()) == list(thread.trace)
        assert next(iter(thread.stream("Thanks"))) is not None
        assert events_in(thread.updates())[-2].body == {"text": "Bye.", "model": "scripted"}


def test_async_calls_run_async_functions_on_the_callers_loop():
    bank, loops = FakeBank(), set()

    @onceward.effect(approval=onceward.Approval())
    async def charge(attempt: Attempt, order_id: int):
        loops.add(asyncio.get_running_loop())
        return await bank.apay(attempt, 5900)

    async def model(request):
        loops.add(asyncio.get_running_loop())
        return "Paid." if request.last_results else CHARGE

    async def pay(catalog):
        thread = await catalog.astart("billing", "Charge 1043")
        with pytest.raises(onceward.UsageError, match="async form"):
            thread.cancel()
        thread = await catalog.athread(thread.id)
        return await thread.aanswer(thread.requests[0], {"approved": True})

    async def main():
        agents = {"billing": ReactAgent(FunctionModel(model), tools=[charge]), "s": searcher()}
        async with Catalog("memory:", agents=agents) as catalog:
            assert await asyncio.gather(*(pay(catalog) for _ in range(20))) == ["finished"] * 20
            assert len(await catalog.athreads(agent="billing")) == 20
            thread = await catalog.aopen_thread("s")
            check_stream([update async for update in thread.stream("Where is it?")], thread)
        assert loops == {asyncio.get_running_loop()}

    asyncio.run(main())
    assert len(bank.payments) == 20


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda: ReactAgent("gpt-4o"), "PREFIX:NAME"),
        (lambda: ReactAgent(lambda request: "Hi"), "FunctionModel"),
        (lambda: ReactAgent("openai:a", models=["openai:a"]), "alias"),
        (lambda: ReactAgent("openai:a", tools=[print]), "@onceward.effect"),
        (lambda: ReactAgent("openai:a", output=threading.Thread), "Pydantic model"),
        (lambda: ReactAgent("openai:a", max_steps=0), "max_steps"),
        (lambda: ReactAgent("openai:a", prompt="Be brief."), "system="),
        (lambda: ScriptedModel("Hi"), "is a list"),
    ],
)
def test_misuse_names_its_fix(declare, fix):
    with pytest.raises(onceward.UsageError, match=fix):
        declare()
