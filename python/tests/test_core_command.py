"""The `onceward` command, with a Python app."""

import json
import re
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import pytest
from waiting import wait_until

COMMAND = [sys.executable, "-m", "onceward"]
URL = r"http://127\.0\.0\.1:\d+"

APP = '''
import sys

import onceward

@onceward.effect(key="refund-{order_id}", approval=onceward.Approval(role="finance"))
async def refund(order_id: str) -> str:
    """Refund an order."""
    with open("bank", "a") as bank:
        bank.write(order_id)
    return "paid"

catalog = onceward.Catalog("sqlite://billing.db", tools=[refund])

if __name__ == "__main__":
    action = catalog.submit("refund", {"order_id": "1043"})
    print(action.state, flush=True)
    if sys.argv[1:] == ["wait"]:
        print(action.wait(60).state)
'''


@pytest.fixture(autouse=True)
def folder_with_app(tmp_path, monkeypatch):
    (tmp_path / "billing.py").write_text(APP)
    monkeypatch.chdir(tmp_path)


def run(*args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, timeout=60)


@contextmanager
def running(tmp_path, ready, *args, stop=signal.SIGTERM):
    """Gives the match of `ready` in the command's output, and expects a clean stop."""
    log = tmp_path / "log"
    with log.open("w") as output:
        process = subprocess.Popen([*COMMAND, *args], stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or re.search(ready, log.read_text()))
        assert process.poll() is None, log.read_text()
        yield re.search(ready, log.read_text())[0]
        process.send_signal(stop)
        assert process.wait(60) == 0, log.read_text()
    finally:
        process.kill()
        process.wait()


def serving(tmp_path, *args, **options):
    return running(tmp_path, URL, *args, "--listen", "127.0.0.1:0", **options)


def fetch(url, body=None, **headers):
    headers = {"content-type": "application/json", **headers}
    data = None if body is None else json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, data, headers), timeout=60) as reply:
        return reply.read().decode()


def test_a_script_and_the_console_share_one_store(tmp_path):
    with serving(tmp_path, "dev", "--app", "billing:catalog", stop=signal.SIGINT) as url:
        script = [sys.executable, "billing.py", "wait"]
        with subprocess.Popen(script, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "waiting\n"
            assert "1043" in fetch(url, accept="text/html")
            [request] = json.loads(fetch(f"{url}/api/v1/requests"))["items"]
            fetch(f"{url}/api/v1/requests/{request['id']}/answer", {"answer": {"approved": True}})
            assert process.stdout.readline() == "done\n"
    assert (tmp_path / "bank").read_text() == "1043"
    assert not (tmp_path / "onceward.db").exists()


def test_serve_offers_the_apps_tools_by_http(tmp_path):
    token = "a-token-for-this-test-0123456789abcdef"
    (tmp_path / "onceward.toml").write_text(f'[[auth.tokens]]\ntoken = "{token}"\nuser = "shop"')
    signed_in = {"authorization": f"Bearer {token}"}
    with serving(tmp_path, "serve", "--app=billing:catalog") as url:
        call = {"tool": "refund", "args": {"order_id": "7"}}
        action = json.loads(fetch(f"{url}/api/v1/actions?wait=30s", call, **signed_in))
        assert action["state"] == "waiting"
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        accept = "application/json, text/event-stream"
        assert "Refund an order." in fetch(f"{url}/mcp", listing, accept=accept, **signed_in)


def test_a_worker_performs_what_was_approved_while_no_script_ran(tmp_path):
    assert subprocess.check_output([sys.executable, "billing.py"], text=True) == "waiting\n"
    approve = """if True:
        import onceward
        catalog = onceward.Catalog("sqlite://billing.db")
        user = onceward.User("finance-1", roles=["finance"])
        catalog.answer(catalog.requests()[0].id, {"approved": True}, user=user)
    """
    subprocess.run([sys.executable, "-c", approve], check=True)
    with running(tmp_path, "working", "worker", "--app", "billing:catalog"):
        wait_until((tmp_path / "bank").exists)
    assert subprocess.check_output([sys.executable, "billing.py"], text=True) == "done\n"


def test_check_prints_the_guarantee_of_each_effect():
    checked = run("check", "--app", "billing:catalog")
    assert checked.returncode == 0, checked.stderr
    assert "refund: effect, with approval" in checked.stdout
    assert "there is no agent" not in checked.stdout


def test_the_demo_runs(tmp_path):
    with running(tmp_path, URL, "demo", "--port", "0") as url:
        assert "Onceward" in fetch(url, accept="text/html")


@pytest.mark.parametrize(
    ("app", "fix"),
    [
        ("billing", "MODULE:NAME"),
        ("billing.py:catalog", "--app billing:catalog"),
        ("shipping:catalog", "no module `shipping`"),
        ("billing:refund", "onceward.Catalog("),
        ("broken:catalog", 'broken.py", line 1'),
        ("eager:catalog", "__main__"),
    ],
)
def test_a_wrong_app_names_the_fix(tmp_path, app, fix):
    (tmp_path / "broken.py").write_text("import no_such_package")
    (tmp_path / "eager.py").write_text("from billing import catalog\ncatalog.requests()")
    checked = run("check", "--app", app)
    assert checked.returncode == 2
    assert fix in checked.stderr


def test_the_config_file_and_the_app_must_name_one_store(tmp_path):
    (tmp_path / "onceward.toml").write_text('store = "sqlite://billing.db"')
    assert run("check", "--app", "billing:catalog").returncode == 0
    (tmp_path / "onceward.toml").write_text('store = "sqlite://other.db"')
    assert "names another store" in run("check", "--app", "billing:catalog").stderr


def test_an_app_that_prints_leaves_stdout_to_mcp(tmp_path, monkeypatch):
    (tmp_path / "billing.py").write_text(f"print('loading')\n{APP}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    command = [*COMMAND, "mcp", "--app", "billing:catalog"]
    ran = subprocess.run(command, input=f"{ping}\n", capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout) == {"jsonrpc": "2.0", "id": 1, "result": {}}
    assert "loading" in ran.stderr
