// Turns the values that authors write into those that the host takes.

/** @typedef {[name: string, value: string][]} Headers Names are case-sensitive and may repeat. */
/** @typedef {Record<string, string> | Iterable<readonly [string, string]>} HeadersLike */

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const markDroppingDecoder = new TextDecoder("utf-8", { fatal: true });

/**
 * Whether `toBytes` writes the value as JSON.
 * @param {unknown} value
 */
export function isJson(value) {
  return !(
    value === undefined ||
    typeof value === "string" ||
    ArrayBuffer.isView(value) ||
    value instanceof ArrayBuffer
  );
}

/**
 * Bytes as they are, a string as UTF-8, and anything else as JSON.
 * @param {unknown} value
 * @returns {Uint8Array}
 */
export function toBytes(value) {
  if (value instanceof Uint8Array) return value;
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return encoder.encode(typeof value === "string" ? value : JSON.stringify(value));
}

/**
 * Throws if the bytes are not UTF-8.
 * @param {Uint8Array} bytes
 */
export function toText(bytes) {
  return decoder.decode(bytes);
}

/**
 * Throws if the bytes are not JSON. They may begin with a byte order mark.
 * @param {Uint8Array} bytes
 * @returns {any}
 */
export function parseJson(bytes) {
  return JSON.parse(markDroppingDecoder.decode(bytes));
}

/**
 * @param {HeadersLike | undefined} headers
 * @returns {Headers}
 */
export function toHeaders(headers) {
  if (headers === undefined) return [];
  if (!(Symbol.iterator in headers)) return Object.entries(headers);
  return Array.from(headers, ([name, value]) => [name, value]);
}

export class HasHeaders {
  /** @param {HeadersLike | undefined} headers */
  constructor(headers) {
    /** @type {Headers} */
    this.headers = toHeaders(headers);
  }

  /**
   * The first value of the header with exactly this name.
   * @param {string} name
   */
  header(name) {
    return this.headers.find(([key]) => key === name)?.[1];
  }

  /**
   * Makes this the only header of that name.
   * @param {string} name
   * @param {string} value
   */
  setHeader(name, value) {
    this.headers = [...this.headers.filter(([key]) => key !== name), [name, value]];
  }
}
