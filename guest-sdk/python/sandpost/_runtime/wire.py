"""Converts between the SDK's types and the generated ones.

The bindings trap on a value of the wrong type, without a word about it, so types are checked here first.
"""

import os
import traceback
from typing import NoReturn, TypeVar

from wit_world.imports import log, types

from .._failure import Failure, Reject, Retry
from .._message import Event, Message
from .._values import Headers, to_bytes

T = TypeVar("T")


def checked(value: T, kind: type, what: str) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be {kind.__name__}, not {type(value).__name__}")
    return value


def lift_headers(headers: list[types.Header]) -> Headers:
    return [(header.name, header.value) for header in headers]


def lower_headers(headers: Headers) -> list[types.Header]:
    return [types.Header(checked(name, str, "a header's name"), checked(text, str, name)) for name, text in headers]


def lift_event(event: types.Event) -> Event:
    headers = lift_headers(event.headers) if event.headers else []
    return Event(event.id, event.subject, headers, event.payload, event.timestamp_ms, event.sequence, event.attempt)


def lower_event(event: Event) -> types.Event:
    subject, headers = checked(event.subject, str, "a subject"), lower_headers(event.headers)
    payload = to_bytes(event.payload)
    return types.Event(event.id, subject, headers, payload, event.timestamp_ms, event.sequence, event.attempt)


def lift_message(wire: types.Message) -> Message:
    subject = wire.to.value if isinstance(wire.to, types.Destination_Subject) else None
    message = Message(subject, wire.payload, headers=lift_headers(wire.headers))
    message.delay_ms = wire.delay_ms
    return message


def lower_message(message: Message) -> types.Message:
    subject, payload = message.subject, message.payload
    return types.Message(
        types.Destination_Reply() if subject is None else types.Destination_Subject(checked(subject, str, "a subject")),
        lower_headers(message.headers) if message.headers else [],
        payload if type(payload) is bytes else to_bytes(payload),
        message.delay_ms,
    )


def lift_failure(wire: types.Failure) -> Failure:
    failure = Reject(wire.reason) if isinstance(wire.retry, types.Retry_Never) else Retry(wire.reason)
    if isinstance(wire.retry, types.Retry_AfterMs):
        failure.after_ms = wire.retry.value
    return failure


def lower_failure(failure: Failure) -> types.Failure:
    reason = printable(failure.reason)
    if failure.permanent:
        return types.Failure(reason, types.Retry_Never())
    after_ms = failure.after_ms
    return types.Failure(reason, types.Retry_Backoff() if after_ms is None else types.Retry_AfterMs(after_ms))


def printable(text: str) -> str:
    """A lone surrogate has no UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def crash(error: BaseException) -> NoReturn:
    """Ends the call as a trap, so that a requester learns nothing of it and the next event gets a clean instance."""
    # The message comes first and the frames are few, because the host cuts a long reason short.
    frames = traceback.format_exception(error, limit=-20)
    log.explain_trap(printable(f"{type(error).__name__}: {error}\n{''.join(frames)}".rstrip()))
    os._exit(1)
