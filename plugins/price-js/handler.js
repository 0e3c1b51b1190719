// The reference job: sums an order's items and posts the total.

import { Message, Reject } from "sandpost";

/** @param {import("sandpost").Event} event */
export function handle(event) {
  const { id, items } = event.json() ?? {};
  if (typeof id !== "string" || !Array.isArray(items)) throw new Reject("not an order");
  const total = items.reduce((sum, item) => sum + item?.qty * item?.cents, 0);
  if (!Number.isSafeInteger(total)) throw new Reject("the total is not a whole number that fits");
  return new Message("priced.orders", { id, total });
}
