import assert from "node:assert/strict";
import { test } from "node:test";
import { config, Event, http, log, Message, Reject, request, state } from "sandpost";
import { fakeHost } from "sandpost/testing";
import { toMessages } from "../src/message.js";
import * as utf8 from "../src/runtime/utf8.js";

test("a payload is bytes, text or JSON", () => {
  const payloads = [undefined, new Uint8Array([0, 65, 66]).subarray(1), "é", { é: [1, null] }];
  const texts = payloads.map((payload) => new Message("a", payload).text());
  assert.deepEqual(texts, ["", "AB", "é", '{"é":[1,null]}']);
});

test("a payload that cannot be read is rejected", () => {
  assert.throws(() => new Event("a", "{").json(), Reject);
  assert.throws(() => new Event("a", new Uint8Array([255])).text(), Reject);
});

test("setting a header replaces its repeats", () => {
  const event = new Event("a", "", { headers: ["k1", "o2", "k3"].map((pair) => [...pair]) });
  assert.equal(event.header("k"), "1");
  event.setHeader("k", "4");
  assert.equal(event.headers.join(" "), "o,2 k,4");
});

test("a handler may yield messages, but not return a promise or a bare payload", () => {
  assert.equal(toMessages([new Message("a"), new Message("b")].values()).length, 2);
  assert.throws(() => toMessages(Promise.resolve()), /cannot be async/);
  assert.throws(() => toMessages("text"), /not this string/);
});

test("the fake gives config and keeps the log", () => {
  const { logs } = fakeHost({ config: { k: 1 } });
  log.warn("got", config());
  assert.deepEqual(logs, [["warn", 'got {"k":1}']]);
});

test("the fake buckets follow the rules of real ones", () => {
  fakeHost();
  const bucket = new state.Bucket("b");
  const revision = bucket.set("a.x", { n: 1 });
  assert.equal(bucket.compareAndSet("a.x", ""), undefined);
  assert.equal(bucket.compareAndSet("a.x", "text", revision), revision + 1);
  assert.deepEqual([bucket.increment("a.n", 5), bucket.increment("a.n")], [5, 6]);
  assert.throws(() => bucket.increment("a.x"), { kind: "invalid" });
  assert.throws(() => bucket.get("a b"), { kind: "invalid", permanent: true });
  bucket.delete("a.x");
  assert.deepEqual(bucket.listKeys("a."), ["a.n"]);
});

test("any text can be escaped into a key", () => {
  assert.deepEqual(["a.é=/", ""].map(state.escapeKey), ["a=2E=C3=A9=3D/", "="]);
});

test("a JSON body is labelled, and a bad status or a service's error is a retry", () => {
  fakeHost({
    onHttp: ({ headers }) => new http.Response(503, "", headers),
    onRequest: () => new request.Response("", { "Nats-Service-Error": "down" }),
  });
  const response = http.post("https://pay.example", {});
  assert.equal(response.header("content-type"), "application/json");
  assert.throws(() => response.success(), /503/);
  assert.throws(() => request.send("a").success(), /down/);
});

test("the sandbox's UTF-8 agrees with the platform's, on broken input too", () => {
  // QuickJS has these, and older versions of Node do not.
  Uint8Array.fromBase64 ??= (text) => new Uint8Array(Buffer.from(text, "base64"));
  Uint8Array.prototype.toBase64 ??= function () {
    return Buffer.from(this).toString("base64");
  };
  const edges = [
    0, 0x25, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbb, 0xbf, 0xc1, 0xc2, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5,
  ];
  for (let n = 0; n < edges.length ** 4; n += 7) {
    const bytes = Uint8Array.from([0, 1, 2, 3], (place) => edges[Math.floor(n / edges.length ** place) % edges.length]);
    const text = new TextDecoder().decode(bytes);
    assert.equal(new utf8.TextDecoder().decode(bytes), text);
    assert.deepEqual(new utf8.TextEncoder().encode(`${text}\ud800`), new TextEncoder().encode(`${text}\ud800`));
  }
});
