"""What a plugin is given, and what it returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ._failure import Failure, Reject
from ._values import Duration, HasHeaders, Headers, HeadersLike, parse_json, to_bytes, to_headers, to_millis


class _Carrier(HasHeaders):
    __slots__ = ()
    payload: bytes

    def text(self) -> str:
        """The payload as text. One that is not UTF-8 rejects the event."""
        try:
            return self.payload.decode()
        except UnicodeDecodeError as error:
            raise Reject(f"the payload is not text: {error}") from None

    def json(self) -> Any:
        """The payload as JSON. One that is not rejects the event."""
        try:
            return parse_json(self.payload)
        except ValueError as error:
            raise Reject(f"the payload is not JSON: {error}") from None


@dataclass(slots=True)
class Event(_Carrier):
    """One message taken from the bus. `sandpost.testing.event` makes one for a test."""

    id: str
    """The same on every attempt, route and step."""
    subject: str
    headers: Headers
    payload: bytes
    timestamp_ms: int
    sequence: int | None
    """Its place in the stream; None on a core route."""
    attempt: int
    """1 on the first try."""


@dataclass(slots=True, init=False)
class Message(_Carrier):
    """An event to post once the call has succeeded. A payload that is neither bytes nor a string is written as JSON."""

    subject: str | None
    """None for a reply."""
    payload: bytes
    headers: Headers
    delay_ms: int | None

    def __init__(
        self, subject: str | None, payload: object = b"", *, headers: HeadersLike = (), delay: Duration | None = None
    ) -> None:
        self.subject = subject
        self.payload = to_bytes(payload)
        self.headers = to_headers(headers) if headers else []
        self.delay_ms = None if delay is None else to_millis(delay)

    @classmethod
    def reply(cls, payload: object = b"", *, headers: HeadersLike = ()) -> Message:
        """The answer to a request on a core route."""
        return cls(None, payload, headers=headers)


class Done:
    """Returned by `enter`, succeeds with these messages and skips the handler and any later steps."""

    def __init__(self, *messages: Message) -> None:
        self.messages = list(messages)


Outcome = list[Message] | Failure
"""How a call ended, as `leave` sees it."""


def to_messages(returned: object) -> list[Message]:
    """What a handler returned or yielded, as a list."""
    if isinstance(returned, Message):
        return [returned]
    if returned is None:
        return []
    if isinstance(returned, Failure):
        raise returned
    if isinstance(returned, Iterable) and not isinstance(returned, (str, bytes, dict)):
        return [message for item in returned for message in to_messages(item)]
    raise TypeError(f"a plugin returns a Message, several or None, not a {type(returned).__name__}")
