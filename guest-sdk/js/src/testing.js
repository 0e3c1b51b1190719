// A fake host, so that plugins are tested with plain `node --test` or any other runner.

import { CallError } from "./failure.js";
import { install } from "./host.js";
import { toBytes, toText } from "./values.js";

/** @import { Host, Level } from "./host.js" */

/**
 * Makes a new fake the host. Its buckets start empty; seed and inspect them through `state.Bucket`.
 * @param {{ config?: Host["config"], onRequest?: Host["sendRequest"], onHttp?: Host["sendHttp"] }} [options]
 * @returns {{ logs: [Level, string][] }}
 */
export function fakeHost({ config = {}, onRequest = nobody, onHttp = nobody } = {}) {
  /** @type {[Level, string][]} */
  const logs = [];
  const log = /** @type {Host["log"]} */ ((level, message) => void logs.push([level, message]));
  install({ config, log, sendRequest: onRequest, sendHttp: onHttp, ...fakeState() });
  return { logs };
}

/** @returns {never} */
function nobody() {
  throw new CallError("unavailable", "nobody answers: give fakeHost an `onRequest` or an `onHttp`");
}

/** @param {string} key */
function valid(key) {
  if (/^[\w/=-]+(\.[\w/=-]+)*$/.test(key)) return key;
  throw new CallError("invalid", `"${key}" is not a valid key: use letters, digits and \`-/_=\`, joined by dots`);
}

/** @returns {Omit<Host, "config" | "log" | "sendRequest" | "sendHttp">} */
function fakeState() {
  /** @type {Record<string, { revision: number, entries: Map<string, { value: Uint8Array, revision: number }> }>} */
  const buckets = Object.create(null);
  const open = (/** @type {string} */ name) => {
    buckets[name] ??= { revision: 0, entries: new Map() };
    return buckets[name];
  };
  return {
    get: (bucket, key) => open(bucket).entries.get(valid(key)),
    // Revisions count the bucket's writes, not the key's.
    set(bucket, key, value) {
      open(bucket).entries.set(valid(key), { value, revision: ++open(bucket).revision });
      return open(bucket).revision;
    },
    delete(bucket, key) {
      open(bucket).entries.delete(valid(key));
      open(bucket).revision++;
    },
    listKeys: (bucket, prefix) => [...open(bucket).entries.keys()].filter((key) => key.startsWith(prefix)).sort(),
    increment(bucket, key, by) {
      const text = toText(this.get(bucket, key)?.value ?? toBytes("0"));
      if (!/^[+-]?\d+$/.test(text)) throw new CallError("invalid", `\`${key}\` is not a whole number`);
      this.set(bucket, key, toBytes(Number(text) + by));
      return Number(text) + by;
    },
    compareAndSet(bucket, key, value, revision) {
      return this.get(bucket, key)?.revision === revision ? this.set(bucket, key, value) : undefined;
    },
  };
}
