// Totals an order from the `prices` bucket, which holds each product's price in cents.

import { type Event, Message, Reject, state } from "sandpost";

type Item = { sku: string; qty: number };
type Order = { id: string; customer: string; items: Item[] };

const prices = new state.Bucket("prices");

export function handle(event: Event): Message {
  const { id, customer, items } = event.json<Order>();
  if (!id || !customer || !items?.length) throw new Reject("an order needs an id, a customer and items");
  const cents = items.reduce((sum, item) => sum + cost(item), 0);
  return new Message("orders.priced", { id, customer, cents });
}

function cost({ sku, qty }: Item): number {
  if (!Number.isInteger(qty) || qty < 1) throw new Reject(`${qty} is not a quantity of ${sku}`);
  const price = prices.get(state.escapeKey(sku));
  if (!price) throw new Reject(`no price for ${sku}`);
  return qty * price.json();
}
