"""Charges an order at the payment service, and asks for a review later."""

from sandpost import Event, Message, config, http


def handle(event: Event) -> list[Message]:
    order, settings = event.json(), config()
    # A retry calls again, so the service is given a key by which to know the repeat.
    http.post(settings["url"], order, headers={"idempotency-key": event.id}).success()
    return [
        Message("orders.charged", order),
        Message("reminders.review", order, delay=settings["remind_after_seconds"]),
    ]
