// The real host.

import config from "sandpost:plugin/config@0.1.0";
import http from "sandpost:plugin/http@0.1.0";
import log from "sandpost:plugin/log@0.1.0";
import request from "sandpost:plugin/request@0.1.0";
import state from "sandpost:plugin/state@0.1.0";
import { CallError } from "../failure.js";
import { Response as HttpResponse } from "../http.js";
import { Response } from "../request.js";
import { liftHeaders, liftNumber, lowerHeaders, lowerNumber, string } from "./wire.js";

/**
 * The bindings throw an error that has the host's in its `payload`.
 * @template T
 * @param {() => T} send
 */
function call(send) {
  try {
    return send();
  } catch (/** @type {any} */ error) {
    throw error.payload ? new CallError(error.payload.kind, error.payload.message) : error;
  }
}

/** @type {(bucket: string, key: string) => [string, string]} */
const place = (bucket, key) => [string(bucket, "a bucket's name"), string(key, "a key")];

/** @type {Record<string, unknown> | undefined} */
let table;

/** @type {import("../host.js").Host} */
export const sandbox = {
  get config() {
    table ??= /** @type {Record<string, unknown>} */ (JSON.parse(config.get()));
    return table;
  },
  log: (level, message) => log.log(level, message.toWellFormed()),
  get(bucket, key) {
    const entry = call(() => state.get(...place(bucket, key)));
    return entry ? { value: entry.value, revision: Number(entry.revision) } : undefined;
  },
  set: (bucket, key, value) => Number(call(() => state.set(...place(bucket, key), value))),
  delete: (bucket, key) => call(() => state.delete(...place(bucket, key))),
  listKeys: (bucket, prefix) => call(() => state.listKeys(...place(bucket, prefix))),
  increment: (bucket, key, by) => Number(call(() => state.increment(...place(bucket, key), BigInt(by)))),
  compareAndSet: (bucket, key, value, revision) =>
    liftNumber(call(() => state.compareAndSet(...place(bucket, key), value, lowerNumber(revision)))),
  sendRequest({ subject, headers, payload, timeoutMs }) {
    const to = string(subject, "a subject");
    const answer = call(() => request.send(to, lowerHeaders(headers), payload, lowerNumber(timeoutMs)));
    return new Response(answer.payload, liftHeaders(answer.headers));
  },
  sendHttp({ method, url, headers, body, timeoutMs }) {
    const line = { method: string(method, "a method"), url: string(url, "a URL") };
    const answer = call(() =>
      http.send({ ...line, headers: lowerHeaders(headers), body, timeoutMs: lowerNumber(timeoutMs) }),
    );
    return new HttpResponse(answer.status, answer.body, liftHeaders(answer.headers));
  },
};
