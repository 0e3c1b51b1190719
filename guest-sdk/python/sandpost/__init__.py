"""Write Sandpost event handlers and interceptors in Python.

A plugin is a folder with `handler.py`, which defines `handle`, or `interceptor.py`, which defines `enter` or `leave`.
"""

from . import http, log, request, state
from ._failure import CallError, Failure, Reject, Retry
from ._host import config
from ._message import Done, Event, Message, Outcome

__all__ = [
    "CallError",
    "Done",
    "Event",
    "Failure",
    "Message",
    "Outcome",
    "Reject",
    "Retry",
    "config",
    "http",
    "log",
    "request",
    "state",
]
