import { Message } from "sandpost";

/** @param {import("sandpost").Event} event */
export function handle(event) {
  const { name } = event.json();
  return new Message("{{name}}.out", { greeting: `Hello, ${name}!` });
}
