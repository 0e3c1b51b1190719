"""The one seam between the SDK and the host, which is either the sandbox or a fake."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from . import http, request
    from .state import Entry

Level = Literal["debug", "info", "warn", "error"]


class Host(Protocol):
    @property
    def config(self) -> dict[str, Any]: ...
    def log(self, level: Level, message: str) -> None: ...
    def get(self, bucket: str, key: str) -> Entry | None: ...
    def set(self, bucket: str, key: str, value: bytes) -> int: ...
    def delete(self, bucket: str, key: str) -> None: ...
    def list_keys(self, bucket: str, prefix: str) -> list[str]: ...
    def increment(self, bucket: str, key: str, by: int) -> int: ...
    def compare_and_set(self, bucket: str, key: str, value: bytes, revision: int | None) -> int | None: ...
    def send_request(self, asked: request.Request) -> request.Response: ...
    def send_http(self, asked: http.Request) -> http.Response: ...


current: Host | None = None


def host() -> Host:
    if current is None:
        raise RuntimeError(
            "there is no host: a plugin is imported when it is built, so call this inside a function; "
            "in a unit test, use `with sandpost.testing.FakeHost():`"
        )
    return current


def config() -> dict[str, Any]:
    """The plugin's `config` table in the manifest. It is parsed once per instance."""
    return host().config
