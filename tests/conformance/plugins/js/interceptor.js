import { Done, Failure, Message, Reject } from "sandpost";

export function enter(event) {
  const gate = event.header("Gate");
  if (gate === "done") return new Done(new Message("out.x", "stopped"));
  if (gate === "reject") throw new Reject("barred");
  if (gate === "crash") throw new Error("boom");
  event.setHeader("X-Seen", "yes");
  event.payload = new TextEncoder().encode(`>${event.text()}`);
}

export function leave(event, outcome) {
  if (outcome instanceof Failure) {
    return event.header("Gate") === "recover" ? new Message("out.x", outcome.message) : outcome;
  }
  for (const message of outcome) message.setHeader("X-Left", event.header("X-Seen"));
}
