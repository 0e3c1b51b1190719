// Adds the globals that packages expect and QuickJS lacks. It must run before any other module.

import random from "wasi:random/random@0.2.12";
import { current, log } from "../host.js";
import { TextDecoder, TextEncoder } from "./utf8.js";

/** @param {(...values: unknown[]) => void} write */
function whenHosted(write) {
  // A module's top level runs at build time, with no log to write to.
  return (/** @type {unknown[]} */ ...values) => current && write(...values);
}

const [debug, info, warn, error] = [log.debug, log.info, log.warn, log.error].map(whenHosted);

const crypto = {
  /** @param {ArrayBufferView} array */
  getRandomValues(array) {
    new Uint8Array(array.buffer, array.byteOffset, array.byteLength).set(
      random.getRandomBytes(BigInt(array.byteLength)),
    );
    return array;
  },

  randomUUID() {
    const bytes = random.getRandomBytes(16n);
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};

Object.assign(globalThis, {
  TextDecoder,
  TextEncoder,
  console: { debug, trace: debug, log: info, info, warn, error },
  crypto,
});

// The engine's generator was seeded at build time, so every instance would repeat it.
const randomAtBuildTime = Math.random;
Math.random = () => (current ? Number(random.getRandomU64() >> 11n) / 2 ** 53 : randomAtBuildTime());
