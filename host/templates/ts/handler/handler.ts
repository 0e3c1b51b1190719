import { type Event, Message } from "sandpost";

export function handle(event: Event): Message {
  const { name } = event.json<{ name: string }>();
  return new Message("{{name}}.out", { greeting: `Hello, ${name}!` });
}
