// Converts between the SDK's types and those of the bindings, which trap without a word on a value of the wrong type.

import { Reject, Retry } from "../failure.js";
import { Event, Message } from "../message.js";
import { toBytes } from "../values.js";

/** @import { Failure } from "../failure.js" */
/** @import { Headers } from "../values.js" */

/**
 * @param {unknown} value
 * @param {string} what
 */
export function string(value, what) {
  if (typeof value !== "string") throw new TypeError(`${what} must be a string, not ${typeof value}`);
  return value.toWellFormed();
}

/** @param {Wire.U64} value */
export function liftNumber(value) {
  return typeof value === "bigint" ? Number(value) : undefined;
}

/**
 * Rounds up, because a delay promises "no sooner than". A time in the past is no wait at all.
 * @param {number | undefined} value
 */
export function lowerNumber(value) {
  return value === undefined ? undefined : BigInt(Math.min(Math.max(Math.ceil(value), 0), Number.MAX_SAFE_INTEGER));
}

/** @type {(headers: Wire.Header[]) => Headers} */
export const liftHeaders = (headers) => headers.map(({ name, value }) => [name, value]);

/** @type {(headers: Headers) => Wire.Header[]} */
export const lowerHeaders = (headers) =>
  headers.map(([name, value]) => ({ name: string(name, "a header's name"), value: string(value, name) }));

/** @param {Wire.Event} wire */
export function liftEvent(wire) {
  const event = new Event(wire.subject, wire.payload);
  event.headers = liftHeaders(wire.headers);
  event.id = wire.id;
  event.timestampMs = Number(wire.timestampMs);
  event.sequence = liftNumber(wire.sequence);
  event.attempt = wire.attempt;
  return event;
}

/** @type {(event: Event, original: Wire.Event) => Wire.Event} */
export const lowerEvent = (event, original) => ({
  ...original,
  subject: string(event.subject, "a subject"),
  headers: lowerHeaders(event.headers),
  payload: toBytes(event.payload),
});

/** @param {Wire.Message} wire */
export function liftMessage({ to, headers, payload, delayMs }) {
  const subject = to.tag === "subject" ? to.val : null;
  return new Message(subject, payload, { headers: liftHeaders(headers), delayMs: liftNumber(delayMs) });
}

/** @type {(message: Message) => Wire.Message} */
export const lowerMessage = ({ subject, headers, payload, delayMs }) => ({
  to: subject === null ? { tag: "reply" } : { tag: "subject", val: string(subject, "a subject") },
  headers: lowerHeaders(headers),
  payload: toBytes(payload),
  delayMs: lowerNumber(delayMs),
});

/** @param {Wire.Failure} wire */
export function liftFailure({ reason, retry }) {
  if (retry.tag === "never") return new Reject(reason);
  return new Retry(reason, { afterMs: retry.tag === "after-ms" ? Number(retry.val) : undefined });
}

/** @type {(failure: Failure) => Wire.Failure} */
export function lowerFailure({ message, permanent, afterMs }) {
  const [reason, val] = [message.toWellFormed(), lowerNumber(afterMs)];
  if (permanent) return { reason, retry: { tag: "never" } };
  return { reason, retry: val === undefined ? { tag: "backoff" } : { tag: "after-ms", val } };
}
