// Buffered HTTP, to the origins that `allow.http` grants.

import { Retry } from "./failure.js";
import { host } from "./host.js";
import { HasHeaders, isJson, parseJson, toBytes, toHeaders, toText } from "./values.js";

/** @import { Headers, HeadersLike } from "./values.js" */
/** @typedef {{ method: string, url: string, body: Uint8Array, headers: Headers, timeoutMs?: number }} Request */
/** @typedef {{ headers?: HeadersLike, timeoutMs?: number }} Options The timeout is five seconds by default. */

/** Header names are in lower case. */
export class Response extends HasHeaders {
  /**
   * @param {number} status
   * @param {unknown} [body]
   * @param {HeadersLike} [headers]
   */
  constructor(status, body, headers) {
    super(headers);
    this.status = status;
    this.body = toBytes(body);
  }

  /** Fails the event with a retry unless the status is 2xx. */
  success() {
    if (this.status >= 200 && this.status < 300) return this;
    throw new Retry(`the server answered with HTTP status ${this.status}`);
  }

  text() {
    return toText(this.body);
  }

  json() {
    return parseJson(this.body);
  }
}

/**
 * Any status is a response, and a redirect is not followed. A body written as JSON gets its `content-type`.
 * @param {string} method
 * @param {string} url
 * @param {unknown} [body]
 * @param {Options} [options]
 */
export function send(method, url, body, options) {
  const headers = toHeaders(options?.headers);
  if (isJson(body) && !headers.some(([name]) => name.toLowerCase() === "content-type")) {
    headers.push(["content-type", "application/json"]);
  }
  return host().sendHttp({ method, url, body: toBytes(body), headers, timeoutMs: options?.timeoutMs });
}

/** @type {(url: string, options?: Options) => Response} */
export const get = (url, options) => send("GET", url, undefined, options);

/** @type {(url: string, body?: unknown, options?: Options) => Response} */
export const post = (url, body, options) => send("POST", url, body, options);
