import { kebabCase } from "change-case";
import { config, http, log, Message, Reject, Retry, request, state } from "sandpost";

const out = (payload) => new Message("out.x", payload);

function explode() {
  throw new Error("boom");
}

function useState() {
  const [bucket, key] = [new state.Bucket("notes"), `k.${state.escapeKey("é 1")}`];
  const absent = bucket.get(key) === undefined;
  const revision = bucket.set(key, "one");
  const stale = bucket.compareAndSet(key, "two") === undefined;
  const written = bucket.compareAndSet(key, "three", revision);
  const entry = bucket.get(key);
  if (!absent || !stale || entry.revision !== written) explode();
  bucket.increment("k.n", 5_000_000_000);
  const [total, keys] = [bucket.increment("k.n", -2), bucket.listKeys("k.")];
  bucket.delete(key);
  return `${entry.text()} ${total} ${keys} ${bucket.listKeys("k.")[0]}`;
}

const actions = {
  echo: ({ payload, headers }) =>
    new Message("out.x", payload, { headers: headers.filter(([name]) => name.startsWith("X-")) }),
  text: (event) => out(`«${event.text()}»`),
  json(event) {
    const { name, amounts } = event.json();
    return out({ name, total: amounts.reduce((sum, amount) => sum + amount, 0) });
  },
  facts: ({ id, subject, timestampMs, sequence, attempt }) =>
    out(`${id} ${subject} ${JSON.stringify(timestampMs)} ${JSON.stringify(sequence)} ${attempt}`),
  several: () => [new Message("out.x", "late", { delayMs: 300 }), out("first"), out("second")],
  reply: (event) => Message.reply(event.payload, { headers: { "X-Tag": event.header("X-Tag") ?? "" } }),
  stray: () => new Message("elsewhere"),
  retry() {
    throw new Retry("not yet");
  },
  later(event) {
    if (event.attempt < 4) throw new Retry("not now", { afterMs: 100 });
    return out("at last");
  },
  reject() {
    throw new Reject("never, señor");
  },
  crash: explode,
  spin() {
    for (;;);
  },
  hog: () => out(new Uint8Array(512 << 20)),
  config: () => out(config().greeting),
  log() {
    log.warn("logged é");
    console.log("printed", "é");
    return out("");
  },
  state: () => out(useState()),
  request({ payload }) {
    const answer = request.send("ask.reply", payload, { headers: { "X-Tag": "t" }, timeoutMs: 60_000 }).success();
    return out(`${answer.header("X-Tag")} ${answer.text()}`);
  },
  http(event) {
    const response = http.post(event.text(), "é", { headers: { "x-tag": "t" }, timeoutMs: 60_000 });
    return out(`${response.status} ${response.header("x-mock")} ${response.text()}`);
  },
  denied() {
    try {
      new state.Bucket("other").get("k");
    } catch (error) {
      return out(`${error.kind}: ${error.message}`);
    }
  },
  invalid: () => new state.Bucket("notes").delete("no spaces"),
  random() {
    if (!/^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID())) explode();
    return out(Math.random());
  },
  clock: () => out(Date.now()),
  package: (event) => out(kebabCase(event.text())),
};

export function handle(event) {
  return actions[event.subject.split(".").at(-1)]?.(event);
}
