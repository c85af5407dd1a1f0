"""A mock of Slack's Web API, and a real SMTP server. It prints its URL, and serves until it is killed.

slack-sdk checks every block and signs every click. The argument is the mail server's TLS: `starttls`,
`implicit` or `none`. The routes under /control are for the test.
"""

import asyncio
import email
import email.policy
import json
import socket
import ssl
import sys
import time
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword
from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View
from slack_sdk.signature import SignatureVerifier

Json = dict[str, Any]

BOT_TOKEN = "xoxb-for-tests"
CHANNELS = ["C0123", "C0456"]
MAIL_LOGIN = (b"approvals@shop.example", b"p/ss word")

# `slack` and `mail` are "up", "down" or "silent". `slack` can also be "limited" for one call.
modes = {"slack": "up", "mail": "up"}
state: Json = {"calls": [], "messages": [], "whispers": [], "dialogs": [], "mails": [], "invalid": [], "knocks": 0}


def check_blocks(blocks: list[Json]) -> None:
    if len(blocks) > 50 or len(json.dumps(blocks, ensure_ascii=False)) > 13_000:
        raise SlackObjectFormationError("the message is too long")
    for raw in blocks:
        block = Block.parse(raw)
        if block is None:
            raise SlackObjectFormationError(f"an unknown block: {raw}")
        block.to_dict()


def answer(method: str, body: Json) -> Json:
    if method == "auth.test":
        return {"ok": True}
    if method == "views.open":
        check_blocks(body["view"]["blocks"])
        View(**body["view"]).to_dict()
        state["dialogs"].append(body["view"])
        return {"ok": True}
    if body["channel"] not in CHANNELS:
        return {"ok": False, "error": "channel_not_found"}
    if method == "conversations.info":
        return {"ok": True, "channel": {"id": body["channel"], "is_member": True}}
    check_blocks(body["blocks"])
    if method == "chat.postEphemeral":
        state["whispers"].append(body)
        return {"ok": True}
    if method == "chat.postMessage":
        ts = f"1700000000.{len(state['messages']):06}"
        state["messages"].append({**body, "ts": ts})
        return {"ok": True, "channel": body["channel"], "ts": ts}
    for message in state["messages"]:
        if method == "chat.update" and (message["channel"], message["ts"]) == (body["channel"], body["ts"]):
            message.update(body)
            return {"ok": True}
    return {"ok": False, "error": "message_not_found"}


async def slack_api(request: web.Request) -> web.Response:
    method = request.match_info["method"]
    is_json = request.content_type == "application/json"
    body = await request.json() if is_json else dict(await request.post())
    mode = modes["slack"]
    state["calls"].append({"method": method, "time": time.monotonic(), "mode": mode})
    if mode == "silent":
        await asyncio.Event().wait()
    if mode == "down":
        return web.Response(status=503, text="Service Unavailable")
    if mode == "limited":
        modes["slack"] = "up"
        return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "3"})
    if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
        return web.json_response({"ok": False, "error": "invalid_auth"})
    try:
        return web.json_response(answer(method, body))
    except SlackObjectFormationError as error:
        state["invalid"].append(str(error))
        return web.json_response({"ok": False, "error": "invalid_blocks"})


async def sign(request: web.Request) -> web.Response:
    asked = await request.json()
    body = urlencode({"payload": json.dumps(asked["payload"])})
    timestamp = str(int(time.time()) - asked["age"])
    signature = SignatureVerifier(asked["secret"]).generate_signature(timestamp=timestamp, body=body)
    return web.json_response({"body": body, "timestamp": timestamp, "signature": signature})


async def control(request: web.Request) -> web.Response:
    modes.update(await request.json())
    return web.json_response(state)


class Mailbox:
    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:  # noqa: N802
        state["knocks"] += 1
        if modes["mail"] == "silent":
            await asyncio.Event().wait()
        if modes["mail"] == "down":
            return "451 Try again later"
        if "gone@shop.example" in envelope.rcpt_tos:
            return "550 No such mailbox"
        message = email.message_from_bytes(envelope.original_content or b"", policy=email.policy.default)
        text, html = (part.get_content() for part in message.iter_parts())
        headers = {name.lower(): str(value) for name, value in message.items()}
        state["mails"].append({"to": envelope.rcpt_tos, "headers": headers, "text": text, "html": html})
        return "250 OK"


def sign_in(server: SMTP, session: object, envelope: Envelope, mechanism: str, login: LoginPassword) -> AuthResult:
    return AuthResult(success=(login.login, login.password) == MAIL_LOGIN, handled=False)


async def serve_mail(tls: str) -> int:
    context = None
    if tls != "none":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("cert.pem", "key.pem")

    def connection() -> SMTP:
        if tls != "starttls":
            return SMTP(Mailbox(), hostname="mail.test", authenticator=sign_in, auth_require_tls=False)
        return SMTP(
            Mailbox(),
            hostname="mail.test",
            authenticator=sign_in,
            tls_context=context,
            require_starttls=True,
            auth_required=True,
        )

    loop = asyncio.get_running_loop()
    server = await loop.create_server(connection, "127.0.0.1", 0, ssl=context if tls == "implicit" else None)
    return int(server.sockets[0].getsockname()[1])


async def main() -> None:
    state["smtp_port"] = await serve_mail(sys.argv[1])
    app = web.Application()
    app.router.add_post("/api/{method}", slack_api)
    app.router.add_post("/control", control)
    app.router.add_post("/control/sign", sign)
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
