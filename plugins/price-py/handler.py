"""The reference job: sums an order's items and posts the total."""

from sandpost import Event, Message, Reject


def handle(event: Event) -> Message:
    order = event.json()
    try:
        priced = {"id": order["id"], "total": sum([item["qty"] * item["cents"] for item in order["items"]])}
    except (KeyError, TypeError) as error:
        raise Reject(f"not an order: {error!r}") from None
    return Message("priced.orders", priced)
