"""A stand-in for Stripe (localstripe) and for your shop, on one loopback port.

Usage: SHOP_JWT_SECRET=... python sandbox.py [PORT]
"""

import os
import socket
import sys
import time
from typing import Any

import jwt
from aiohttp import web
from aiohttp.typedefs import Handler
from localstripe import resources, server  # type: ignore[import-untyped]

ORDERS: dict[str, dict[str, Any]] = {}
MAILS: list[Any] = []


def add_order(order_id: str, customer: str, total_cents: int) -> None:
    """Charges a test card, and keeps the order."""
    card = {
        "number": "4242424242424242",
        "exp_month": 12,
        "exp_year": time.gmtime().tm_year + 1,
        "cvc": "123",
    }
    source = resources.PaymentMethod(type="card", card=card)
    charge = resources.Charge(amount=total_cents, currency="eur", source=source.id)
    charge.status = "succeeded"
    ORDERS[order_id] = {
        "id": order_id,
        "customer": customer,
        "email": f"{customer}@shop.example",
        "total_cents": total_cents,
        "currency": "eur",
        "charge": charge.id,
    }


async def get_order(request: web.Request) -> web.Response:
    order = ORDERS.get(request.match_info["id"])
    return web.json_response(order or {"error": "no such order"}, status=200 if order else 404)


async def mail(request: web.Request) -> web.Response:
    if request.method == "POST":
        MAILS.append(await request.json())
        return web.json_response({}, status=202)
    return web.json_response(MAILS)


async def sign_in(request: web.Request) -> web.Response:
    """The token that your backend would sign once it knows who the customer is."""
    claims = {
        "iss": "shop",
        "aud": "onceward",
        "sub": request.match_info["customer"],
        "exp": int(time.time()) + 3600,
    }
    return web.Response(text=jwt.encode(claims, os.environ["SHOP_JWT_SECRET"]))


@web.middleware
async def shop_needs_no_key(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The shop's routes are not Stripe's, so they skip localstripe's middleware."""
    return await (request.match_info.handler if request.path.startswith("/shop/") else handler)(request)


def main() -> None:
    resources.store.dump_to_disk = lambda: None
    add_order("1043", "customer-1", 4_200)
    add_order("1044", "customer-1", 62_000)
    add_order("2001", "customer-2", 9_900)

    app = server.app
    app.middlewares.insert(0, shop_needs_no_key)
    app.router.add_get("/shop/orders/{id}", get_order)
    app.router.add_route("*", "/shop/mail", mail)
    app.router.add_get("/shop/sign-in/{customer}", sign_in)

    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8420))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None)


if __name__ == "__main__":
    main()
