// The host's interfaces as componentize-qjs presents them, and the engine's own additions to the language.

declare namespace Wire {
  type Header = { name: string; value: string };
  type U64 = bigint | null | undefined;
  type Event = {
    id: string;
    subject: string;
    headers: Header[];
    payload: Uint8Array;
    timestampMs: bigint;
    sequence: U64;
    attempt: number;
  };
  type Destination = { tag: "subject"; val: string } | { tag: "reply" };
  type Message = { to: Destination; headers: Header[]; payload: Uint8Array; delayMs: U64 };
  type Failure = { reason: string; retry: { tag: "backoff" | "never" } | { tag: "after-ms"; val: bigint } };
  type Outcome = { tag: "done"; val: Message[] } | { tag: "failed"; val: Failure };
  type Verdict = { tag: "proceed"; val: Event } | { tag: "stop"; val: Outcome };
}

declare module "sandpost:plugin/log@0.1.0" {
  const api: { log(level: string, message: string): void; explainTrap(reason: string): void };
  export default api;
}

declare module "sandpost:plugin/config@0.1.0" {
  const api: { get(): string };
  export default api;
}

declare module "sandpost:plugin/state@0.1.0" {
  const api: {
    get(bucket: string, key: string): { value: Uint8Array; revision: bigint } | null | undefined;
    set(bucket: string, key: string, value: Uint8Array): bigint;
    delete(bucket: string, key: string): void;
    listKeys(bucket: string, prefix: string): string[];
    increment(bucket: string, key: string, by: bigint): bigint;
    compareAndSet(bucket: string, key: string, value: Uint8Array, revision: Wire.U64): Wire.U64;
  };
  export default api;
}

declare module "sandpost:plugin/request@0.1.0" {
  type Response = { headers: Wire.Header[]; payload: Uint8Array };
  const api: { send(subject: string, headers: Wire.Header[], payload: Uint8Array, timeoutMs: Wire.U64): Response };
  export default api;
}

declare module "sandpost:plugin/http@0.1.0" {
  type Request = { method: string; url: string; headers: Wire.Header[]; body: Uint8Array; timeoutMs: Wire.U64 };
  const api: { send(request: Request): { status: number; headers: Wire.Header[]; body: Uint8Array } };
  export default api;
}

declare module "wasi:random/random@0.2.12" {
  const api: { getRandomBytes(length: bigint): Uint8Array; getRandomU64(): bigint };
  export default api;
}

declare module "wasi:cli/exit@0.2.12" {
  const api: { exit(status: { tag: "ok" | "err" }): never };
  export default api;
}
