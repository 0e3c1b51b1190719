"""The real host."""

import json
import random
from collections.abc import Callable
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from componentize_py_types import Err
from wit_world.imports import config, log, state
from wit_world.imports import http as wire_http
from wit_world.imports import request as wire_request

from .. import _host, http, request
from .._failure import CallError
from ..state import Entry
from .wire import checked, lift_headers, lower_headers, printable

P = ParamSpec("P")
T = TypeVar("T")


def start() -> None:
    """Runs before an instance's first call. Every instance begins as a copy of one heap, with one seed in it."""
    random.seed()
    _host.current = Sandbox()


def _call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    try:
        return function(*args, **kwargs)
    except Err as error:
        refusal = error.value
    # Raised out here, so that nothing keeps the `Err`: it is frozen, and breaks any `with` that it passes through.
    raise CallError(refusal.kind.name.lower(), refusal.message)


def _place(bucket: str, key: str) -> tuple[str, str]:
    return checked(bucket, str, "a bucket's name"), checked(key, str, "a key")


class Sandbox:
    @cached_property
    def config(self) -> dict[str, Any]:
        table: dict[str, Any] = json.loads(config.get())
        return table

    def log(self, level: _host.Level, message: str) -> None:
        log.log(log.Level[level.upper()], printable(message))

    def get(self, bucket: str, key: str) -> Entry | None:
        entry = _call(state.get, *_place(bucket, key))
        return None if entry is None else Entry(entry.value, entry.revision)

    def set(self, bucket: str, key: str, value: bytes) -> int:
        return _call(state.set, *_place(bucket, key), value)

    def delete(self, bucket: str, key: str) -> None:
        _call(state.delete, *_place(bucket, key))

    def list_keys(self, bucket: str, prefix: str) -> list[str]:
        return _call(state.list_keys, *_place(bucket, prefix))

    def increment(self, bucket: str, key: str, by: int) -> int:
        return _call(state.increment, *_place(bucket, key), checked(by, int, "`by`"))

    def compare_and_set(self, bucket: str, key: str, value: bytes, revision: int | None) -> int | None:
        return _call(state.compare_and_set, *_place(bucket, key), value, revision)

    def send_request(self, asked: request.Request) -> request.Response:
        subject, headers = checked(asked.subject, str, "a subject"), lower_headers(asked.headers)
        answer = _call(wire_request.send, subject, headers, asked.payload, asked.timeout_ms)
        return request.Response(answer.payload, lift_headers(answer.headers))

    def send_http(self, asked: http.Request) -> http.Response:
        method, url = checked(asked.method, str, "a method"), checked(asked.url, str, "a URL")
        headers = lower_headers(asked.headers)
        answer = _call(wire_http.send, wire_http.Request(method, url, headers, asked.body, asked.timeout_ms))
        return http.Response(answer.status, answer.body, lift_headers(answer.headers))
