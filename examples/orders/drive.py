"""Plays the world around the shop: sets prices, places signed orders, takes payments and prints what comes back."""

import argparse
import asyncio
import hmac
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import nats
from nats.aio.msg import Msg

PAYMENTS = ("127.0.0.1", 8099)
PRICES = {"tea": 450, "mug": 1200}


class Payments(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(201)
        self.end_headers()


async def show(message: Msg) -> None:
    print(message.subject, message.data.decode())


async def drive(url: str, orders: list[str], seconds: float) -> None:
    key = os.environ["SIGNING_KEY"].encode()
    async with await nats.connect(url) as client:
        jetstream = client.jetstream()
        prices = await jetstream.create_key_value(bucket="prices")
        for sku, cents in PRICES.items():
            await prices.put(sku, str(cents).encode())
        for subject in ("ledger.entries", "reminders.review", "sandpost.shop.failed.>"):
            await client.subscribe(subject, cb=show)
        for order in orders:
            payload = json.dumps({"id": order, "customer": "ada", "items": [{"sku": "tea", "qty": 2}]}).encode()
            signature = hmac.new(key, payload, "sha256").hexdigest()
            await jetstream.publish("orders.placed", payload, headers={"Signature": signature})
        await asyncio.sleep(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the NATS server")
    parser.add_argument("orders", nargs="*", help="the ids of the orders to place")
    parser.add_argument("--payments-down", action="store_true", help="do not run the payment service")
    parser.add_argument("--seconds", type=float, default=5, help="how long to listen")
    options = parser.parse_args()
    if not options.payments_down:
        Thread(target=ThreadingHTTPServer(PAYMENTS, Payments).serve_forever, daemon=True).start()
    asyncio.run(drive(options.url, options.orders, options.seconds))


if __name__ == "__main__":
    main()
