// The one seam between the SDK and the host, which is either the sandbox or a fake.

/** @typedef {"debug" | "info" | "warn" | "error"} Level */

/**
 * @typedef {object} Host
 * @property {Record<string, any>} config
 * @property {(level: Level, message: string) => void} log
 * @property {(bucket: string, key: string) => { value: Uint8Array, revision: number } | undefined} get
 * @property {(bucket: string, key: string, value: Uint8Array) => number} set
 * @property {(bucket: string, key: string) => void} delete
 * @property {(bucket: string, prefix: string) => string[]} listKeys
 * @property {(bucket: string, key: string, by: number) => number} increment
 * @property {(bucket: string, key: string, value: Uint8Array, revision?: number) => number | undefined} compareAndSet
 * @property {(request: import("./request.js").Request) => import("./request.js").Response} sendRequest
 * @property {(request: import("./http.js").Request) => import("./http.js").Response} sendHttp
 */

/** @type {Host | undefined} */
export let current;

/** @param {Host} host */
export function install(host) {
  current = host;
}

export function host() {
  if (current) return current;
  throw new Error(
    "there is no host: a plugin's top level runs when it is built, so call this inside a function; " +
      'in a unit test, call fakeHost() from "sandpost/testing"',
  );
}

/**
 * The plugin's `config` table in the manifest. It is parsed once per instance.
 * @template [T=Record<string, any>]
 */
export function config() {
  return /** @type {T} */ (host().config);
}

/** @param {unknown} value */
function show(value) {
  if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
  try {
    return JSON.stringify(value);
  } catch {
    // A cycle or a BigInt is no reason to fail an event.
    return String(value);
  }
}

/** @param {Level} level */
function logAt(level) {
  return (/** @type {unknown[]} */ ...values) => host().log(level, values.map(show).join(" "));
}

/** The host's log, which adds the plugin, the route and the event's id. In the sandbox, `console` goes there too. */
export const log = { debug: logAt("debug"), info: logAt("info"), warn: logAt("warn"), error: logAt("error") };
