"""A fake host, so that plugins are tested with plain `unittest` or `pytest`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from . import _host, http, request
from ._failure import CallError
from ._message import Event
from ._values import HeadersLike, to_bytes, to_headers
from .state import Entry

_KEY = re.compile(r"[\w/=-]+(\.[\w/=-]+)*", re.ASCII)


def event(
    subject: str, payload: object = b"", *, headers: HeadersLike = (), id: str = "event-1", attempt: int = 1
) -> Event:
    return Event(id, subject, to_headers(headers), to_bytes(payload), 0, None, attempt)


def _nobody(_: object) -> Any:
    raise CallError("unavailable", "nobody answers: give FakeHost an `on_request` or an `on_http`")


class FakeHost:
    """The host inside a `with` block. Its buckets start empty; seed and inspect them through `state.Bucket`."""

    def __init__(
        self,
        *,
        config: dict[str, Any] | None = None,
        on_request: Callable[[request.Request], request.Response] = _nobody,
        on_http: Callable[[http.Request], http.Response] = _nobody,
    ) -> None:
        self.config = config or {}
        self.on_request = on_request
        self.on_http = on_http
        self.logs: list[tuple[_host.Level, str]] = []
        self._entries: dict[tuple[str, str], Entry] = {}
        # Revisions count the bucket's writes, not the key's.
        self._revisions: Counter[str] = Counter()

    def __enter__(self) -> FakeHost:
        self._outer, _host.current = _host.current, self
        return self

    def __exit__(self, *_: object) -> None:
        _host.current = self._outer

    def log(self, level: _host.Level, message: str) -> None:
        self.logs.append((level, message))

    def get(self, bucket: str, key: str) -> Entry | None:
        return self._entries.get(_place(bucket, key))

    def set(self, bucket: str, key: str, value: bytes) -> int:
        self._entries[_place(bucket, key)] = Entry(value, self._revisions[bucket] + 1)
        self._revisions[bucket] += 1
        return self._revisions[bucket]

    def delete(self, bucket: str, key: str) -> None:
        self._entries.pop(_place(bucket, key), None)
        self._revisions[bucket] += 1

    def list_keys(self, bucket: str, prefix: str) -> list[str]:
        return sorted(key for name, key in self._entries if name == bucket and key.startswith(prefix))

    def increment(self, bucket: str, key: str, by: int) -> int:
        entry = self.get(bucket, key)
        try:
            total = by + (int(entry.value) if entry else 0)
        except ValueError:
            raise CallError("invalid", f"`{key}` is not a whole number") from None
        self.set(bucket, key, b"%d" % total)
        return total

    def compare_and_set(self, bucket: str, key: str, value: bytes, revision: int | None) -> int | None:
        entry = self.get(bucket, key)
        return self.set(bucket, key, value) if revision == (entry.revision if entry else None) else None

    def send_request(self, asked: request.Request) -> request.Response:
        return self.on_request(asked)

    def send_http(self, asked: http.Request) -> http.Response:
        return self.on_http(asked)


def _place(bucket: str, key: str) -> tuple[str, str]:
    if not _KEY.fullmatch(key):
        raise CallError("invalid", f"{key!r} is not a valid key: use letters, digits and `-/_=`, joined by dots")
    return bucket, key
