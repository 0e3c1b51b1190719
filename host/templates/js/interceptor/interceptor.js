import { Failure, Reject } from "sandpost";

/** @param {import("sandpost").Event} event */
export function enter(event) {
  if (event.header("Tenant") === undefined) throw new Reject("no Tenant header");
}

/**
 * @param {import("sandpost").Event} event
 * @param {import("sandpost").Outcome} outcome
 */
export function leave(event, outcome) {
  if (outcome instanceof Failure) return;
  for (const message of outcome) message.setHeader("Tenant", event.header("Tenant") ?? "");
}
