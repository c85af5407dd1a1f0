"""A bank with no idempotency keys, and a model that charges the order that it is told. Both are on loopback."""

import collections
import contextlib
import json
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Payment = collections.namedtuple("Payment", "order reference sender time")


class Services(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.payments = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body="{}", kind="application/json"):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    def do_GET(self):
        reference = self.path.rsplit("/", 1)[1]
        is_paid = any(payment.reference == reference for payment in self.server.payments)
        self.reply(200 if is_paid else 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/charges":
            self.server.payments.append(Payment(**body, time=time.monotonic()))
            # Slow, so that the migration finds attempts in flight.
            time.sleep(random.uniform(0.1, 0.6))
            self.reply(200)
        else:
            self.reply(200, completion(body["messages"][-1]), "text/event-stream")


def completion(last):
    delta = {"content": "Done."}
    finish = "stop"
    if last["role"] == "user" and last["content"].startswith("order-"):
        function = {"name": "charge", "arguments": json.dumps({"order": last["content"]})}
        delta = {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
        finish = "tool_calls"
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
