"""Runs the Python in the manual. A page's blocks are one script, in an empty folder.

A block after `<!-- not run -->` needs a server or a model. It is left out of the script, and has a
test of its own: below, or in adapters/test_crewai.py.
"""

import ast
import asyncio
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from test_core_command import fetch, run, running, serving
from waiting import wait_until

import onceward

ROOT = Path(__file__).parents[2]


def blocks(page, language="python"):
    """Gives each block as its `not run` mark, if any, and its code."""
    pattern = rf"^(<!-- not run -->\n+)?```{language}\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def block_with(text, page, language="python"):
    [code] = [code for _, code in blocks(page, language) if text in code]
    return code


def compiled(code):
    return compile(code, "the manual", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]) if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_of_a_page_runs(page, tmp_path):
    script = ""
    for is_not_run, code in blocks(page):
        if is_not_run:
            compiled(code)
        else:
            script += code
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    command = [sys.executable, "page.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr


@pytest.fixture
def url(tmp_path, monkeypatch, billing):
    """Serves the README's app."""
    monkeypatch.setenv("no_proxy", "*")
    with serving(tmp_path, "dev", "--app", "billing:catalog") as url:
        yield url


def app_commands(page):
    """Gives the arguments of each `onceward` line that has `--app`."""
    lines = "".join(code for _, code in blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if " --app " in line]


@pytest.fixture
def billing(tmp_path, monkeypatch):
    """Saves the README's app, and gives a function that runs it as a script."""
    (tmp_path / "billing.py").write_text(block_with("Catalog(", "README.md"), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    return lambda: subprocess.check_output([sys.executable, "billing.py"], text=True, timeout=60)


def test_the_readmes_console_pays_once(tmp_path, billing):
    [dev] = app_commands("README.md")
    log = tmp_path / "log"
    assert billing() == "waiting\n"
    with serving(tmp_path, *dev) as url:
        [request] = json.loads(fetch(f"{url}/api/v1/requests"))["items"]
        fetch(f"{url}/api/v1/requests/{request['id']}/answer", {"answer": {"approved": True}})
        wait_until(lambda: "call your bank here" in log.read_text())
        assert billing() == "done\n"
    assert log.read_text().count("call your bank here") == 1

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    script = [sys.executable, "../billing.py"]
    assert subprocess.check_output(script, cwd=elsewhere, text=True, timeout=60) == "done\n"


def test_the_commands_take_an_app(tmp_path, billing):
    dev, check, serve, worker = app_commands("docs/how-to/python.md")
    assert billing() == "waiting\n"
    with serving(tmp_path, *dev) as url:
        assert "1043" in fetch(url, accept="text/html")

    checked = run(*check)
    assert checked.returncode == 0, checked.stderr
    assert "guarantee: " in checked.stdout

    token = "a-token-for-this-test-0123456789abcdef"
    sign_in = f'[[auth.tokens]]\ntoken = "{token}"\nuser = "desk"\nroles = ["finance"]'
    (tmp_path / "onceward.toml").write_text(sign_in)
    with serving(tmp_path, *serve) as url:
        assert "1043" in fetch(f"{url}/api/v1/requests", authorization=f"Bearer {token}")

    with running(tmp_path, "working", *worker):
        pass


def test_the_readme_submits_by_curl(url):
    call = block_with("curl ", "README.md", "sh").replace("http://127.0.0.1:8000", url)
    reply = subprocess.check_output(["bash", "-ec", call], timeout=60)
    assert json.loads(reply)["state"] == "waiting"


def test_the_client_sees_its_action_done(url, capsys):
    # The page submits this same action, and so does not have to wait for a person.
    same = {"tool": "refund", "args": {"order_id": "1043", "cents": 5900}, "scope": "ticket-7"}
    [request] = json.loads(fetch(f"{url}/api/v1/actions?wait=30s", same))["requests"]
    fetch(f"{url}/api/v1/requests/{request['id']}/answer", {"answer": {"approved": True}})
    code = block_with("onceward.Client(", "docs/how-to/python-frameworks.md")
    exec(code.replace("https://agents.shop.example", url), {"onceward": onceward, "token": "any"})
    assert capsys.readouterr().out == "done\n"


def test_the_mcp_client_connects(url, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    code = block_with("MCPServerStreamableHttp", "docs/how-to/mcp.md")
    names = {"token": "any", "ticket": "ticket-7"}
    asyncio.run(eval(compiled(code.replace("https://agents.example", url)), names))
    assert names["agent"].mcp_servers == [names["tools"]]
