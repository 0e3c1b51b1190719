"""Keys and values in the NATS KV buckets that `allow.state` names.

A write takes effect at once and is not undone if the event then fails, so a retry sees it.
"""

import re
from dataclasses import dataclass
from typing import Any

from ._host import host
from ._values import parse_json, to_bytes


@dataclass(frozen=True)
class Entry:
    value: bytes
    revision: int

    def text(self) -> str:
        return self.value.decode()

    def json(self) -> Any:
        return parse_json(self.value)


@dataclass(frozen=True)
class Bucket:
    """A bucket, by name. Values are written as payloads are. Every method may raise `CallError`."""

    name: str

    def get(self, key: str) -> Entry | None:
        return host().get(self.name, key)

    def set(self, key: str, value: object) -> int:
        """Returns the new revision."""
        return host().set(self.name, key, to_bytes(value))

    def delete(self, key: str) -> None:
        host().delete(self.name, key)

    def list_keys(self, prefix: str = "") -> list[str]:
        """The keys that start with `prefix`, sorted."""
        return host().list_keys(self.name, prefix)

    def increment(self, key: str, by: int = 1) -> int:
        """Adds to a value stored as decimal text, atomically, and returns the sum. A missing key counts as 0."""
        return host().increment(self.name, key, by)

    def compare_and_set(self, key: str, value: object, revision: int | None) -> int | None:
        """Writes only if the key is at `revision` or, with None, is absent. Returns the new revision if it wrote."""
        return host().compare_and_set(self.name, key, to_bytes(value), revision)


def escape(text: str) -> str:
    """Makes any text one part of a key, which is letters, digits and `-/_=`. Different texts give different parts."""
    return re.sub(rb"[^A-Za-z0-9/_-]", lambda found: b"=%02X" % found[0][0], text.encode()).decode() or "="
