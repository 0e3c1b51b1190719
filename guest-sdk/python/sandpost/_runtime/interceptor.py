"""Exports the `enter` and `leave` of a plugin's `interceptor.py`."""

from importlib import import_module

from wit_world.exports import interceptor as wire
from wit_world.imports import types

from .. import _host
from .._failure import Failure
from .._message import Done, Event, Outcome, to_messages
from . import sandbox
from .wire import checked, crash, lift_event, lift_failure, lift_message, lower_event, lower_failure, lower_message

_module = import_module("interceptor")
_enter, _leave = getattr(_module, "enter", None), getattr(_module, "leave", None)
if _enter is None and _leave is None:
    raise AttributeError("interceptor.py defines neither `enter` nor `leave`")


class Interceptor:
    def enter(self, event: types.Event) -> wire.Verdict:
        if _enter is None:
            return wire.Verdict_Proceed(event)
        if _host.current is None:
            sandbox.start()
        try:
            given = lift_event(event)
            verdict = _enter(given)
            if isinstance(verdict, Done):
                return wire.Verdict_Stop(_done(verdict.messages))
            passed = given if verdict is None else checked(verdict, Event, "what `enter` returns, if not Done,")
            return wire.Verdict_Proceed(lower_event(passed))
        except Failure as failure:
            return wire.Verdict_Stop(wire.Outcome_Failed(lower_failure(failure)))
        except BaseException as error:
            crash(error)

    def leave(self, event: types.Event, outcome: wire.Outcome) -> wire.Outcome:
        if _leave is None:
            return outcome
        if _host.current is None:
            sandbox.start()
        try:
            given = _lift_outcome(outcome)
            returned = _leave(lift_event(event), given)
            return _done(given if returned is None else returned)
        except Failure as failure:
            return wire.Outcome_Failed(lower_failure(failure))
        except BaseException as error:
            crash(error)


def _done(returned: object) -> wire.Outcome:
    return wire.Outcome_Done([lower_message(message) for message in to_messages(returned)])


def _lift_outcome(outcome: wire.Outcome) -> Outcome:
    if isinstance(outcome, wire.Outcome_Failed):
        return lift_failure(outcome.value)
    return [lift_message(message) for message in outcome.value]
