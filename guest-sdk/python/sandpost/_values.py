"""Turns the values that authors write into those that the host takes."""

import _json
import codecs
import json
import math
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

Headers = list[tuple[str, str]]
HeadersLike = Mapping[str, str] | Iterable[tuple[str, str]]
Duration = float | timedelta
"""A number is seconds."""

# `json.dumps` builds one of these on every call, which takes longer than writing a small payload does.
_write_json = _json.make_encoder(
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", False, False, False
)
_decoder = json.JSONDecoder()


def is_json(value: object) -> bool:
    """Whether `to_bytes` writes the value as JSON."""
    return not isinstance(value, (bytes, bytearray, memoryview, str))


def to_bytes(value: object) -> bytes:
    """Bytes as they are, a string as UTF-8, and anything else as JSON."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    # A lone surrogate, which JSON can hold and UTF-8 cannot, is written as the escape that it was read from.
    return "".join(_write_json(value, 0)).encode("utf-8", "backslashreplace")


def parse_json(data: bytes) -> Any:
    text = data.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n").decode()
    value, end = _decoder.raw_decode(text)
    if end < len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def to_headers(headers: HeadersLike) -> Headers:
    return list(headers.items() if isinstance(headers, Mapping) else headers)


def to_millis(duration: Duration) -> int:
    """Rounds up, because a delay promises "no sooner than". A time in the past is no wait at all."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return min(max(math.ceil(round(seconds * 1000, 6)), 0), 2**64 - 1)


class HasHeaders:
    __slots__ = ()
    headers: Headers

    def header(self, name: str) -> str | None:
        """The first value of the header with exactly this name."""
        for key, value in self.headers:
            if key == name:
                return value
        return None

    def set_header(self, name: str, value: str) -> None:
        """Makes this the only header of that name."""
        self.headers[:] = [*(header for header in self.headers if header[0] != name), (name, value)]
