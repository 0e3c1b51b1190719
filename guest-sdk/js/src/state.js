// Keys and values in the NATS KV buckets that `allow.state` names.
//
// A write takes effect at once and is not undone if the event then fails, so a retry sees it.

import { host } from "./host.js";
import { parseJson, toBytes, toText } from "./values.js";

export class Entry {
  /** @param {{ value: Uint8Array, revision: number }} stored */
  constructor({ value, revision }) {
    this.value = value;
    this.revision = revision;
  }

  text() {
    return toText(this.value);
  }

  json() {
    return parseJson(this.value);
  }
}

/** A bucket, by name. Values are written as payloads are. Every method may throw a `CallError`. */
export class Bucket {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /** @param {string} key */
  get(key) {
    const stored = host().get(this.name, key);
    return stored && new Entry(stored);
  }

  /**
   * Returns the new revision.
   * @param {string} key
   * @param {unknown} value
   */
  set(key, value) {
    return host().set(this.name, key, toBytes(value));
  }

  /** @param {string} key */
  delete(key) {
    host().delete(this.name, key);
  }

  /** The keys that start with `prefix`, sorted. */
  listKeys(prefix = "") {
    return host().listKeys(this.name, prefix);
  }

  /**
   * Adds to a value stored as decimal text, atomically, and returns the sum. A missing key counts as 0.
   * @param {string} key
   */
  increment(key, by = 1) {
    return host().increment(this.name, key, by);
  }

  /**
   * Writes only if the key is at `revision` or, with none, is absent. Returns the new revision if it wrote.
   * @param {string} key
   * @param {unknown} value
   * @param {number} [revision]
   */
  compareAndSet(key, value, revision) {
    return host().compareAndSet(this.name, key, toBytes(value), revision);
  }
}

/**
 * Makes any text one part of a key, which is letters, digits and `-/_=`. Different texts give different parts.
 * @param {string} text
 */
export function escapeKey(text) {
  const part = (/** @type {number} */ byte) => {
    const letter = String.fromCharCode(byte);
    return /[\w/-]/.test(letter) ? letter : `=${byte.toString(16).toUpperCase().padStart(2, "0")}`;
  };
  return Array.from(toBytes(text), part).join("") || "=";
}
