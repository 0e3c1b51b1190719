import assert from "node:assert/strict";
import { test } from "node:test";
import { Event } from "sandpost";
import { handle } from "./handler.js";

test("greets by name", () => {
  const message = handle(new Event("{{name}}.in", { name: "Ada" }));
  assert.deepEqual(message.json(), { greeting: "Hello, Ada!" });
});
