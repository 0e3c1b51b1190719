// `TextEncoder` and `TextDecoder`, which QuickJS lacks.
//
// They go by way of strings with one character to a byte, because the engine converts those natively. A loop over
// the bytes is ten times slower.

const NOT_ASCII = /[\x80-\uffff]/;
const TAIL = "[\\x80-\\xbf]";
const START_OF_3 = `\\xe0[\\xa0-\\xbf]|\\xed[\\x80-\\x9f]|[\\xe1-\\xec\\xee\\xef]${TAIL}`;
const START_OF_4 = `\\xf0[\\x90-\\xbf]|\\xf4[\\x80-\\x8f]|[\\xf1-\\xf3]${TAIL}`;
/** A whole sequence, captured, or else as much of a broken one as counts as one error. */
const SEQUENCE = new RegExp(
  `([\\xc2-\\xdf]${TAIL}|(?:${START_OF_3})${TAIL}|(?:${START_OF_4})${TAIL}{2})` +
    `|${START_OF_3}|(?:${START_OF_4})${TAIL}?|[\\x80-\\xff]`,
  "g",
);

/** @param {string} binary */
function decodeStrictly(binary) {
  return decodeURIComponent(escape(binary));
}

export class TextEncoder {
  encoding = "utf-8";

  encode(text = "") {
    const binary = NOT_ASCII.test(text) ? unescape(encodeURIComponent(text.toWellFormed())) : text;
    return Uint8Array.fromBase64(btoa(binary));
  }
}

export class TextDecoder {
  encoding = "utf-8";

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(label)) throw new RangeError(`only UTF-8 can be decoded, not ${label}`);
    this.fatal = fatal;
    this.ignoreBOM = ignoreBOM;
  }

  /** @param {ArrayBuffer | ArrayBufferView} data */
  decode(data = new ArrayBuffer(0), { stream = false } = {}) {
    if (stream) throw new RangeError("text cannot be decoded in pieces");
    const bytes = ArrayBuffer.isView(data)
      ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
      : new Uint8Array(data);
    const binary = atob(bytes.toBase64());
    if (!NOT_ASCII.test(binary)) return binary;
    const text = this.#decode(binary);
    return !this.ignoreBOM && text.startsWith("\ufeff") ? text.slice(1) : text;
  }

  /** @param {string} binary */
  #decode(binary) {
    try {
      return decodeStrictly(binary);
    } catch (error) {
      if (!(error instanceof URIError)) throw error;
      if (this.fatal) throw new TypeError("the data is not UTF-8");
      return binary.replace(SEQUENCE, (_, whole) => (whole ? decodeStrictly(whole) : "\ufffd"));
    }
  }
}
