import contextlib
import random
import time
from collections.abc import Iterator

from sandpost import CallError, Event, Message, Reject, Retry, config, http, log, request
from sandpost.state import Bucket, escape


def out(payload: object) -> Message:
    return Message("out.x", payload)


def explode() -> None:
    raise ValueError("boom")


@contextlib.contextmanager
def transaction() -> Iterator[None]:
    yield


def use_state() -> str:
    bucket, key = Bucket("notes"), f"k.{escape('é 1')}"
    absent = bucket.get(key) is None
    revision = bucket.set(key, "one")
    stale = bucket.compare_and_set(key, "two", None) is None
    written = bucket.compare_and_set(key, "three", revision)
    entry = bucket.get(key)
    assert absent and stale and entry and entry.revision == written
    bucket.increment("k.n", 5_000_000_000)
    total, keys = bucket.increment("k.n", -2), bucket.list_keys("k.")
    bucket.delete(key)
    return f"{entry.text()} {total} {','.join(keys)} {bucket.list_keys('k.')[0]}"


def handle(event: Event) -> Message | list[Message] | None:
    match event.subject.rpartition(".")[2]:
        case "echo":
            return Message("out.x", event.payload, headers=[it for it in event.headers if it[0].startswith("X-")])
        case "text":
            return out(f"«{event.text()}»")
        case "json":
            order = event.json()
            return out({"name": order["name"], "total": sum(order["amounts"])})
        case "facts":
            return out(f"{event.id} {event.subject} {event.timestamp_ms} {event.sequence} {event.attempt}")
        case "several":
            return [Message("out.x", "late", delay=0.3), out("first"), out("second")]
        case "reply":
            return Message.reply(event.payload, headers={"X-Tag": event.header("X-Tag") or ""})
        case "stray":
            return Message("elsewhere")
        case "retry":
            raise Retry("not yet")
        case "later":
            if event.attempt < 4:
                raise Retry("not now", after=0.1)
            return out("at last")
        case "reject":
            raise Reject("never, señor")
        case "crash":
            explode()
        case "spin":
            while True:
                pass
        case "hog":
            return out(bytes(512 << 20))
        case "config":
            return out(config()["greeting"])
        case "log":
            log.warn("logged é")
            print("printed é")
            return out("")
        case "state":
            return out(use_state())
        case "request":
            answer = request.send("ask.reply", event.payload, headers={"X-Tag": "t"}, timeout=60).success()
            return out(f"{answer.header('X-Tag')} {answer.text()}")
        case "http":
            response = http.post(event.text(), "é", headers={"x-tag": "t"}, timeout=60)
            return out(f"{response.status} {response.header('x-mock')} {response.text()}")
        case "denied":
            try:
                with transaction():
                    Bucket("other").get("k")
            except CallError as error:
                return out(f"{error.kind}: {error}")
        case "invalid":
            Bucket("notes").delete("no spaces")
        case "random":
            return out(str(random.random()))
        case "clock":
            return out(time.time_ns() // 1_000_000)
        case "package":
            from datetime import datetime

            import inflection

            assert datetime.strptime("2020", "%Y").year == 2020
            return out(inflection.dasherize(inflection.underscore(event.text())))
    return None
