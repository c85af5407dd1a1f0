"""A bank over HTTP that pays whatever it is sent, so that every duplicate shows."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PATIENCE = 120
"""Seconds to wait for something that must happen."""

# Amounts in cents. The gate is at 5000.
GATED = 5900
SMALL = 900
DECLINED = 402
LOST = 500
"""The bank replies 500, and pays nothing."""
STUCK = 777
"""The bank pays, and never replies."""


class QuietHandler(BaseHTTPRequestHandler):
    def read(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, status, body, headers=()):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class LocalServer(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Bank(LocalServer):
    def __init__(self):
        self.payments = []
        self.is_stuck = threading.Event()
        super().__init__(_Handler)

    def paid(self, order_id):
        return [payment["cents"] for payment in self.payments if payment["order_id"] == order_id]


class _Handler(QuietHandler):
    def do_POST(self):
        payment = json.loads(self.read())
        if payment["cents"] == DECLINED:
            return self.reply(402, {"error": "the card was declined"})
        if payment["cents"] == LOST:
            return self.reply(500, {})
        payment["receipt"] = f"receipt-{payment['order_id']}"
        self.server.payments.append(payment)
        if payment["cents"] == STUCK:
            self.server.is_stuck.set()
            # This returns when the payer's connection closes.
            return self.rfile.read(1)
        self.reply(200, payment)

    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        found = [paid for paid in self.server.payments if query.items() <= paid.items()]
        self.reply(200, {"data": found})
