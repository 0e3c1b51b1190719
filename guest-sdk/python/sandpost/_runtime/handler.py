"""Exports the `handle` of a plugin's `handler.py`."""

import inspect
from importlib import import_module

from componentize_py_types import Err
from wit_world.imports import types

from .. import _host
from .._failure import Failure
from .._message import to_messages
from . import sandbox
from .wire import crash, lift_event, lower_failure, lower_message

_handle = import_module("handler").handle
if inspect.iscoroutinefunction(_handle):
    raise TypeError("`handle` cannot be async: calls look blocking, and the host runs other events meanwhile")


class Handler:
    def handle(self, event: types.Event) -> list[types.Message]:
        if _host.current is None:
            sandbox.start()
        try:
            return [lower_message(message) for message in to_messages(_handle(lift_event(event)))]
        except Failure as failure:
            lowered = lower_failure(failure)
        except BaseException as error:
            crash(error)
        raise Err(lowered)
