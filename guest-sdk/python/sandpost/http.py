"""Buffered HTTP, to the origins that `allow.http` grants."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ._failure import Retry
from ._host import host
from ._values import Duration, HasHeaders, Headers, HeadersLike, is_json, parse_json, to_bytes, to_headers, to_millis


@dataclass
class Request(HasHeaders):
    method: str
    url: str
    body: bytes
    headers: Headers
    timeout_ms: int | None


@dataclass
class Response(HasHeaders):
    """Header names are in lower case."""

    status: int
    body: bytes = b""
    headers: Headers = field(default_factory=list)

    def success(self) -> Response:
        """Fails the event with a retry unless the status is 2xx."""
        if not 200 <= self.status < 300:
            raise Retry(f"the server answered with HTTP status {self.status}")
        return self

    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return parse_json(self.body)


def send(method: str, url: str, body: object = b"", *, headers: HeadersLike = (), timeout: Duration = 5) -> Response:
    """Any status is a response, and a redirect is not followed. A body written as JSON gets its `content-type`."""
    listed = to_headers(headers)
    if is_json(body) and not any(name.lower() == "content-type" for name, _ in listed):
        listed.append(("content-type", "application/json"))
    return host().send_http(Request(method, url, to_bytes(body), listed, to_millis(timeout)))


get = partial(send, "GET")
post = partial(send, "POST")
