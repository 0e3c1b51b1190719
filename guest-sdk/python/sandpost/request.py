"""Asks another NATS service, on a subject that `allow.request` grants."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ._failure import Retry
from ._host import host
from ._values import Duration, HasHeaders, Headers, HeadersLike, parse_json, to_bytes, to_headers, to_millis


@dataclass
class Request(HasHeaders):
    subject: str
    payload: bytes
    headers: Headers
    timeout_ms: int | None


@dataclass
class Response(HasHeaders):
    payload: bytes = b""
    headers: Headers = field(default_factory=list)

    def success(self) -> Response:
        """Fails the event with a retry if the service answered with `Nats-Service-Error`."""
        if (error := self.header("Nats-Service-Error")) is not None:
            raise Retry(f"the service failed: {error}")
        return self

    def text(self) -> str:
        return self.payload.decode()

    def json(self) -> Any:
        return parse_json(self.payload)


def send(subject: str, payload: object = b"", *, headers: HeadersLike = (), timeout: Duration = 5) -> Response:
    """Waits for one reply, or raises `CallError`. A service's own error is a response like any other."""
    return host().send_request(Request(subject, to_bytes(payload), to_headers(headers), to_millis(timeout)))
