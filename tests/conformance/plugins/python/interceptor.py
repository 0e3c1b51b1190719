from sandpost import Done, Event, Failure, Message, Outcome, Reject


def enter(event: Event) -> Done | None:
    match event.header("Gate"):
        case "done":
            return Done(Message("out.x", "stopped"))
        case "reject":
            raise Reject("barred")
        case "crash":
            raise ValueError("boom")
    event.set_header("X-Seen", "yes")
    event.payload = b">" + event.payload
    return None


def leave(event: Event, outcome: Outcome) -> Message | None:
    if isinstance(outcome, Failure):
        return Message("out.x", outcome.reason) if event.header("Gate") == "recover" else None
    for message in outcome:
        message.set_header("X-Left", event.header("X-Seen") or "")
    return None
