// Wraps a plugin's functions as the exports of its component.

import log from "sandpost:plugin/log@0.1.0";
import process from "wasi:cli/exit@0.2.12";
import { Failure } from "../failure.js";
import { install } from "../host.js";
import { Done, Event, toMessages } from "../message.js";
import { sandbox } from "./sandbox.js";
import { liftEvent, liftFailure, liftMessage, lowerEvent, lowerFailure, lowerMessage } from "./wire.js";

/** @param {{ handle?: (event: Event) => unknown }} plugin */
export function exportHandler({ handle }) {
  if (typeof handle !== "function") throw new TypeError("the handler's file must export a function named `handle`");
  return {
    /** @param {Wire.Event} wire */
    handle(wire) {
      install(sandbox);
      try {
        return toMessages(handle(liftEvent(wire))).map(lowerMessage);
      } catch (error) {
        throw failureOrCrash(error);
      }
    },
  };
}

/** @param {{ enter?: (event: Event) => unknown, leave?: (event: Event, outcome: unknown) => unknown }} plugin */
export function exportInterceptor({ enter, leave }) {
  if (!enter && !leave) throw new TypeError("the interceptor's file must export `enter` or `leave`");
  return {
    /** @type {(wire: Wire.Event) => Wire.Verdict} */
    enter(wire) {
      install(sandbox);
      try {
        const event = liftEvent(wire);
        const verdict = enter?.(event) ?? event;
        if (verdict instanceof Event) return { tag: "proceed", val: lowerEvent(verdict, wire) };
        if (verdict instanceof Done) return { tag: "stop", val: done(verdict.messages) };
        throw new TypeError("`enter` returns an Event, a Done or nothing, and cannot be async");
      } catch (error) {
        return { tag: "stop", val: { tag: "failed", val: failureOrCrash(error) } };
      }
    },

    /** @type {(wire: Wire.Event, ended: Wire.Outcome) => Wire.Outcome} */
    leave(wire, ended) {
      if (!leave) return ended;
      install(sandbox);
      try {
        const outcome = ended.tag === "done" ? ended.val.map(liftMessage) : liftFailure(ended.val);
        return done(leave(liftEvent(wire), outcome) ?? outcome);
      } catch (error) {
        return { tag: "failed", val: failureOrCrash(error) };
      }
    },
  };
}

/** @type {(returned: unknown) => Wire.Outcome} */
const done = (returned) => ({ tag: "done", val: toMessages(returned).map(lowerMessage) });

/**
 * A crash ends the call as a trap, so that a requester learns nothing of it and the next event gets a clean instance.
 * @param {unknown} error
 */
function failureOrCrash(error) {
  if (error instanceof Failure) return lowerFailure(error);
  const stack = error instanceof Error ? `\n${error.stack}` : "";
  log.explainTrap(`${String(error)}${stack}`.trimEnd().toWellFormed());
  return process.exit({ tag: "err" });
}
