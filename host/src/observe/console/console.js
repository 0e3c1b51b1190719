// The console: asks the host for its state once a second, and draws it.

import { drawChart, WINDOW_MS } from "./chart.js";
import { byId, fill, html } from "./dom.js";
import { count, duration, quantile, rate, sample, sum } from "./figures.js";
import { drawFlow } from "./flow.js";

/** @import { Activity, Failure, Reload, Report, Route, Sample } from "./report.js" */

const INTERVAL_MS = 1000;
const PATIENCE_MS = 5000;

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
/** @type {Report | undefined} */
let latest;
/** @type {Sample[]} */
let samples = [];

/** @type {() => Promise<Report>} */
async function ask() {
  const response = await fetch("state", { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

/** @param {Report} report */
function receive(report) {
  // A host that has restarted has a new id, and counts from zero.
  samples = latest?.id === report.id ? [...samples, sample(latest, report)] : [];
  samples = samples.filter((kept) => report.now_ms - kept.at_ms <= WINDOW_MS);
  latest = report;
  const { hindrances } = report;
  const causes = [...hindrances.slice(0, 3), ...(hindrances.length > 3 ? [`and ${hindrances.length - 3} more`] : [])];
  showHealth(report.ready ? "ready" : "not ready", report.ready ? "" : `Not ready: ${causes.join("; ")}`);
  draw();
}

function showUnreachable() {
  const since = latest ? ` This is its state at ${clock(latest.now_ms)}.` : "";
  showHealth("unreachable", `The host does not answer.${since} Trying again…`);
}

/** @type {(health: string, alert: string) => void} */
function showHealth(health, alert) {
  document.body.dataset.health = health;
  document.title = `${latest?.name ?? "Sandpost"}: ${health}`;
  byId("health").className = `badge ${alert ? "bad" : "good"}`;
  byId("alert").hidden = !alert;
  fill(byId("health"), health);
  fill(byId("alert"), alert);
}

function draw() {
  if (!latest) return;
  const { name, hostname, version, now_ms, started_ms } = latest;
  const routes = chosen(latest.routes, filter.value.trim().toLowerCase());
  const failures = latest.recent_failures.filter((it) => !filter.value || routes.some(({ path }) => path === it.route));
  const all = `${latest.routes.length} ${latest.routes.length === 1 ? "route" : "routes"}`;
  fill(byId("name"), name);
  fill(byId("identity"), `${hostname} · ${version} · up ${duration((now_ms - started_ms) / 1000)}`);
  fill(byId("shown"), routes.length === latest.routes.length ? all : `${routes.length} of ${all}`);
  drawCharts(routes, latest.bucket_bounds_s);
  drawQueues(latest);
  drawFlow(latest, routes, samples.at(-1));
  fill(byId("failures"), ...failures.map(failureItem));
  fill(byId("reloads"), ...latest.recent_reloads.map(reloadItem));
}

/**
 * The top-level routes, each with those nested in it, that mention `text`. Those in trouble come first.
 * @type {(routes: Route[], text: string) => Route[]}
 */
function chosen(routes, text) {
  /** @type {Route[][]} */
  const trees = [];
  for (const route of routes) {
    if (route.top) trees.push([]);
    trees[trees.length - 1].push(route);
  }
  /** @type {(route: Route) => boolean} */
  const mentions = ({ path, subject, interceptors, steps, emits }) =>
    [path, subject, interceptors, steps, emits].flat(2).some((word) => word.toLowerCase().includes(text));
  /** @type {(tree: Route[]) => number} */
  const trouble = (tree) => Number(tree.some((route) => route.why));
  return trees
    .filter((tree) => tree.some(mentions))
    .sort((left, right) => trouble(right) - trouble(left))
    .flat();
}

/** @type {(routes: Route[], bounds: number[]) => void} */
function drawCharts(routes, bounds) {
  /** @type {(sample: Sample) => Activity[]} */
  const activities = (sample) => routes.flatMap((route) => sample.routes.get(route.path) ?? []);
  /** @type {(figure: "succeeded" | "retried" | "failed" | "backlog") => (sample: Sample) => number | null} */
  const total = (figure) => (sample) => {
    const known = activities(sample).flatMap((activity) => activity[figure] ?? []);
    return known.length ? sum(known) : null;
  };
  drawChart(byId("throughput"), "Throughput", samples, { format: rate }, [
    { label: "succeeded", tone: "accent", read: total("succeeded") },
    { label: "retried", tone: "warn", read: total("retried") },
    { label: "failed", tone: "bad", read: total("failed") },
  ]);
  drawChart(byId("latency"), "Call latency", samples, { format: duration, logarithmic: true }, [
    { label: "median", tone: "accent", read: (sample) => quantile(0.5, activities(sample), bounds) },
    { label: "p99", tone: "second", read: (sample) => quantile(0.99, activities(sample), bounds) },
  ]);
  drawChart(byId("backlog"), "Backlog", samples, { format: count }, [
    { label: "events", tone: "accent", read: total("backlog") },
  ]);
}

/** @param {Report} report */
function drawQueues(report) {
  const retries = report.routes.flatMap((route) => route.top?.retries_waiting ?? []);
  /** @type {[string, number | null, string][]} */
  const queues = [
    ["In the failed queue", report.failed_depth, "bad"],
    ["Waiting for a retry", retries.length ? sum(retries) : null, "warn"],
    ["Delayed", report.delayed, ""],
  ];
  const rows = queues.map(([label, depth, tone]) =>
    html("div", "", html("dt", "", label), html("dd", depth ? tone : "", count(depth))),
  );
  fill(byId("queues"), ...rows);
}

/** @type {(failure: Failure) => HTMLElement} */
function failureItem({ at_ms, route, plugin, event_id, kind, reason }) {
  const where = html("span", "quiet", `${plugin} · ${event_id}`);
  return item(at_ms, route, html("span", "badge bad", kind), where, html("code", "reason", reason));
}

/** @type {(reload: Reload) => HTMLElement} */
function reloadItem({ at_ms, plugin, outcome, detail }) {
  const badge = html("span", `badge ${{ loaded: "good", refused: "bad" }[outcome] ?? ""}`, outcome);
  const more = outcome === "loaded" ? html("code", "quiet", detail.slice(0, 8)) : html("code", "reason", detail);
  return item(at_ms, plugin ?? "the manifest", badge, more);
}

/** @type {(at_ms: number, name: string, ...rest: HTMLElement[]) => HTMLElement} */
const item = (at_ms, name, ...rest) =>
  html("li", "", html("time", "quiet", clock(at_ms)), html("b", "", name), ...rest);

/** @type {(at_ms: number) => string} */
function clock(at_ms) {
  const [moment, today] = [new Date(at_ms), new Date().toDateString()];
  const time = moment.toLocaleTimeString([], { hourCycle: "h23" });
  return moment.toDateString() === today ? time : `${moment.toLocaleDateString()} ${time}`;
}

async function poll() {
  await ask().then(receive, showUnreachable).catch(reportError);
  setTimeout(poll, INTERVAL_MS);
}

filter.addEventListener("input", draw);
addEventListener("resize", draw);
poll();
