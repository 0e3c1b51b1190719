// Write Sandpost event handlers and interceptors in JavaScript or TypeScript. The types are in the JSDoc.
//
// A plugin is a folder with `handler.js`, which exports `handle`, or `interceptor.js`, which exports `enter` or `leave`.

export { CallError, Failure, Reject, Retry } from "./failure.js";
export { config, log } from "./host.js";
export * as http from "./http.js";
export { Done, Event, Message } from "./message.js";
export * as request from "./request.js";
export * as state from "./state.js";

/** @typedef {import("./message.js").Message[] | import("./failure.js").Failure} Outcome How a call ended. */
