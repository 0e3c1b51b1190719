// Asks another NATS service, on a subject that `allow.request` grants.

import { Retry } from "./failure.js";
import { host } from "./host.js";
import { HasHeaders, parseJson, toBytes, toHeaders, toText } from "./values.js";

/** @import { Headers, HeadersLike } from "./values.js" */
/** @typedef {{ subject: string, payload: Uint8Array, headers: Headers, timeoutMs?: number }} Request */

export class Response extends HasHeaders {
  /**
   * @param {unknown} [payload]
   * @param {HeadersLike} [headers]
   */
  constructor(payload, headers) {
    super(headers);
    this.payload = toBytes(payload);
  }

  /** Fails the event with a retry if the service answered with `Nats-Service-Error`. */
  success() {
    const error = this.header("Nats-Service-Error");
    if (error !== undefined) throw new Retry(`the service failed: ${error}`);
    return this;
  }

  text() {
    return toText(this.payload);
  }

  json() {
    return parseJson(this.payload);
  }
}

/**
 * Waits for one reply, by default for five seconds. A service's own error is a response like any other.
 * @param {string} subject
 * @param {unknown} [payload]
 * @param {{ headers?: HeadersLike, timeoutMs?: number }} [options]
 */
export function send(subject, payload, { headers, timeoutMs } = {}) {
  return host().sendRequest({ subject, payload: toBytes(payload), headers: toHeaders(headers), timeoutMs });
}
