"""The exceptions that fail an event. Any other is a crash, and is retried like one."""

from typing import Literal

from ._values import Duration, to_millis

ErrorKind = Literal["denied", "invalid", "unavailable", "timeout"]


class Failure(Exception):
    """Why an event failed. The reason is shown in the log and the failed queue, and to a requester."""

    permanent: bool = False
    after_ms: int | None = None

    @property
    def reason(self) -> str:
        return str(self)


class Retry(Failure):
    """Tries again on the route's schedule or, with `after`, no sooner than that and without using up an attempt."""

    def __init__(self, reason: str, *, after: Duration | None = None) -> None:
        super().__init__(reason)
        self.after_ms = None if after is None else to_millis(after)


class Reject(Failure):
    """Sends the event straight to the failed queue."""

    permanent = True


class CallError(Failure):
    """A call to the outside failed. If it is not caught the event is retried, unless the call was `invalid`."""

    def __init__(self, kind: ErrorKind, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind
        self.permanent = kind == "invalid"
