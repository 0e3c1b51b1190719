import { type Event, Failure, type Outcome, Reject } from "sandpost";

export function enter(event: Event): void {
  if (event.header("Tenant") === undefined) throw new Reject("no Tenant header");
}

export function leave(event: Event, outcome: Outcome): void {
  if (outcome instanceof Failure) return;
  for (const message of outcome) message.setHeader("Tenant", event.header("Tenant") ?? "");
}
