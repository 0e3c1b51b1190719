"""The reference job on FastStream, tuned: uvloop, no access log and no pydantic validation."""

import asyncio
import sys
from typing import Any

import uvloop
from faststream.nats import NatsBroker

broker = NatsBroker(sys.argv[1], logger=None, apply_types=False)


@broker.subscriber("orders.created", queue="baseline", no_reply=True)
async def price(order: dict[str, Any]) -> None:
    total = sum(item["qty"] * item["cents"] for item in order["items"])
    await broker.publish({"id": order["id"], "total": total}, "priced.orders", headers={"Sandpost-Hops": "1"})


async def main() -> None:
    await broker.start()
    print("ready", flush=True)
    await asyncio.Event().wait()


uvloop.run(main())
