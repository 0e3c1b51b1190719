"""The host's log, which adds the plugin, the route and the event's id. `print` goes there too."""

from ._host import host


def debug(message: object) -> None:
    host().log("debug", str(message))


def info(message: object) -> None:
    host().log("info", str(message))


def warn(message: object) -> None:
    host().log("warn", str(message))


def error(message: object) -> None:
    host().log("error", str(message))
