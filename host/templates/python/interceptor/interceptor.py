from sandpost import Event, Failure, Outcome, Reject


def enter(event: Event) -> None:
    if event.header("Tenant") is None:
        raise Reject("no Tenant header")


def leave(event: Event, outcome: Outcome) -> None:
    if not isinstance(outcome, Failure):
        for message in outcome:
            message.set_header("Tenant", event.header("Tenant") or "")
