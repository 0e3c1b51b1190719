// Turns the host's counters into rates and quantiles, and those into words.

/** @import { Activity, Report, Route, Sample } from "./report.js" */

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @type {(values: number[]) => number} */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(route: Route) => number} */
export const failures = (route) => sum(Object.values(route.failed));

/** @type {(before: Report, after: Report) => Sample} */
export function sample(before, after) {
  const elapsed = Math.max(after.now_ms - before.now_ms, 1) / 1000;
  const earlier = new Map(before.routes.map((route) => [route.path, route]));
  /** @type {(route: Route) => Activity} */
  const activity = (route) => {
    /** @type {(read: (route: Route) => number) => number} */
    const change = (read) => Math.max(read(route) - read(earlier.get(route.path) ?? route), 0) / elapsed;
    return {
      received: change((it) => it.top?.received ?? 0),
      succeeded: change((it) => it.succeeded),
      retried: change((it) => it.retried),
      failed: change(failures),
      posted: change((it) => it.posted),
      calls: route.calls.buckets.map((_, bucket) => change((it) => it.calls.buckets[bucket])),
      backlog: route.top ? route.top.backlog : 0,
    };
  };
  return { at_ms: after.now_ms, routes: new Map(after.routes.map((route) => [route.path, activity(route)])) };
}

/**
 * The time within which `share` of the calls ended, or null if there were none. It is an estimate: the bounds rise
 * by a constant factor, so a place inside a bucket is read on a logarithmic scale.
 * @type {(share: number, activities: Activity[], bounds: number[]) => number | null}
 */
export function quantile(share, activities, bounds) {
  const edges = [bounds[0] ** 2 / bounds[1], ...bounds, bounds[bounds.length - 1]];
  const counts = edges.slice(1).map((_, bucket) => sum(activities.map((activity) => activity.calls[bucket])));
  let rank = share * sum(counts);
  for (const [bucket, calls] of counts.entries()) {
    if (calls > 0 && rank <= calls) return edges[bucket] * (edges[bucket + 1] / edges[bucket]) ** (rank / calls);
    rank -= calls;
  }
  return null;
}

/** @type {(value: number | null) => string} */
export const count = (value) => (value === null ? "–" : compact.format(value >= 10 ? Math.round(value) : value));

/** @type {(value: number | null) => string} */
export const rate = (value) => (value === null ? "–" : `${count(value)}/s`);

/** @type {[number, string][]} */
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
  [1e-3, "ms"],
];

/** @type {(seconds: number | null) => string} */
export function duration(seconds) {
  if (seconds === null) return "–";
  const [size, unit] = UNITS.find(([size]) => seconds >= size) ?? [1e-6, "µs"];
  return `${Number((seconds / size).toPrecision(2))} ${unit}`;
}
