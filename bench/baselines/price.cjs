// The reference job on nats.js, with a callback, which is faster than its async iterator.

const { connect, headers } = require("@nats-io/transport-node");

/** @typedef {{ id: string, items: { qty: number, cents: number }[] }} Order */

connect({ servers: process.argv[2] }).then((client) => {
  const hops = headers();
  hops.set("Sandpost-Hops", "1");
  client.subscribe("orders.created", {
    queue: "baseline",
    callback(error, event) {
      if (error) throw error;
      /** @type {Order} */
      const order = event.json();
      const total = order.items.reduce((sum, item) => sum + item.qty * item.cents, 0);
      client.publish("priced.orders", JSON.stringify({ id: order.id, total }), { headers: hops });
    },
  });
  console.log("ready");
});
