from sandpost import Event, Message


def handle(event: Event) -> Message:
    name = event.json()["name"]
    return Message("{{name}}.out", {"greeting": f"Hello, {name}!"})
