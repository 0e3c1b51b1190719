// What a plugin is given, and what it returns.

import { Failure, Reject } from "./failure.js";
import { HasHeaders, parseJson, toBytes, toText } from "./values.js";

/** @import { HeadersLike } from "./values.js" */

class Carrier extends HasHeaders {
  /**
   * @param {unknown} payload
   * @param {HeadersLike | undefined} headers
   */
  constructor(payload, headers) {
    super(headers);
    this.payload = toBytes(payload);
  }

  /** The payload as text. One that is not UTF-8 rejects the event. */
  text() {
    try {
      return toText(this.payload);
    } catch {
      throw new Reject("the payload is not text: it is not UTF-8");
    }
  }

  /**
   * The payload as JSON. One that is not rejects the event.
   * @template [T=any]
   * @returns {T}
   */
  json() {
    try {
      return parseJson(this.payload);
    } catch (error) {
      throw new Reject(`the payload is not JSON: ${/** @type {Error} */ (error).message}`);
    }
  }
}

/** One message taken from the bus. Its numbers are plain ones, never BigInts. */
export class Event extends Carrier {
  /**
   * @param {string} subject
   * @param {unknown} [payload]
   * @param {{ headers?: HeadersLike, id?: string, timestampMs?: number, sequence?: number, attempt?: number }} [facts]
   */
  constructor(subject, payload, facts) {
    super(payload, facts?.headers);
    this.subject = subject;
    /** The same on every attempt, route and step. */
    this.id = facts?.id ?? "event-1";
    this.timestampMs = facts?.timestampMs ?? 0;
    /** Its place in the stream; undefined on a core route. */
    this.sequence = facts?.sequence;
    /** 1 on the first try. */
    this.attempt = facts?.attempt ?? 1;
  }
}

/** An event to post once the call has succeeded. A payload that is neither bytes nor a string is written as JSON. */
export class Message extends Carrier {
  /**
   * @param {string | null} subject Null for a reply.
   * @param {unknown} [payload]
   * @param {{ headers?: HeadersLike, delayMs?: number }} [options]
   */
  constructor(subject, payload, options) {
    super(payload, options?.headers);
    this.subject = subject;
    this.delayMs = options?.delayMs;
  }

  /**
   * The answer to a request on a core route.
   * @param {unknown} [payload]
   * @param {{ headers?: HeadersLike }} [options]
   */
  static reply(payload, options) {
    return new Message(null, payload, options);
  }
}

/** Returned by `enter`, succeeds with these messages and skips the handler and any later steps. */
export class Done {
  /** @param {Message[]} messages */
  constructor(...messages) {
    this.messages = messages;
  }
}

/**
 * What a handler returned or yielded, as an array.
 * @param {unknown} returned
 * @returns {Message[]}
 */
export function toMessages(returned) {
  if (returned instanceof Message) return [returned];
  if (returned === undefined || returned === null) return [];
  if (returned instanceof Failure) throw returned;
  if (typeof returned === "object" && Symbol.iterator in returned) {
    return Array.from(/** @type {Iterable<unknown>} */ (returned)).flatMap(toMessages);
  }
  if (returned instanceof Promise) {
    throw new TypeError("a plugin cannot be async: calls look blocking, and the host runs other events meanwhile");
  }
  throw new TypeError(`a plugin returns a Message, several or nothing, not this ${typeof returned}`);
}
