"""An MCP server on stdio that pays through a bank, one call at a time. Usage: stalling_server.py BANK_URL

The first time that it reads an order that starts with "stall", it locks a file of that name and stops
reading. Once the file `wake` exists it pays that order, and goes on with whatever is in its pipe.
"""

import fcntl
import json
import sys
import time
import urllib.request
from pathlib import Path

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def pay(order, reference):
    DIRECT.open(f"{sys.argv[1]}/charges/{order}/{reference}", data=b"").close()


def stall_and_pay(order, reference):
    with open(f"{order}.new", "w") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)
        Path(marker.name).rename(order)
        while not Path("wake").exists():
            if not Path(order).exists():
                sys.exit("the test is over")
            time.sleep(0.02)
        pay(order, reference)


def result_of(method, params):
    if method == "initialize":
        info = {"name": "bank", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
    if method != "tools/call":
        return {}
    arguments = params["arguments"]
    order = arguments["order"]
    if order.startswith("stall") and not Path(order).exists():
        stall_and_pay(**arguments)
    else:
        pay(**arguments)
    return {"content": [{"type": "text", "text": "paid"}]}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        result = result_of(message["method"], message.get("params"))
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        print(json.dumps(reply), flush=True)
