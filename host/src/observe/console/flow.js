// The flow as a graph, one row a route: its subject, the route, its plugins, and the subjects that they post to.

import { byId, fill, html, svg } from "./dom.js";
import { count, duration, failures, quantile, rate, sum } from "./figures.js";

/** @import { Activity, Report, Route, Sample } from "./report.js" */
/** @typedef {{ element: HTMLElement, row: number, routes: Route[] }} Subject */
/** @typedef {{ from: Element, to: Element, path: string, figure: "received" | "calls" | "posted", nested?: boolean }} Edge */

/** A subject that was drawn within this many rows is shared. One further up is drawn again, to keep edges short. */
const REACH = 4;
const HEADINGS = ["Subject", "Route", "Plugins", "Posts to"];

/** @type {Graph | undefined} */
let graph;

/** @type {(report: Report, routes: Route[], sample: Sample | undefined) => void} */
export function drawFlow(report, routes, sample) {
  const shape = JSON.stringify([report.plugins.map((it) => [it.name, it.hash]), routes.map(shapeOf)]);
  if (graph?.shape !== shape) graph = new Graph(shape, report, routes);
  graph.update(report, routes, sample?.routes ?? new Map());
}

/** @type {(route: Route) => unknown[]} */
const shapeOf = (route) => [route.path, route.subject, route.interceptors, route.steps, route.emits];

/** The elements last as long as the routes keep their shape. Only figures and edges are redrawn. */
class Graph {
  /** @type {Map<string, HTMLElement>} */
  cards = new Map();
  /** @type {Subject[]} */
  inputs = [];
  /** @type {Subject[]} */
  outputs = [];
  /** @type {Edge[]} */
  edges = [];
  wires = svg("svg", { class: "wires", "aria-hidden": "true" });

  /** @param {string} shape @param {Report} report @param {Route[]} routes */
  constructor(shape, report, routes) {
    this.shape = shape;
    const cells = routes.flatMap((route, row) => this.addRow(report, route, row));
    const headings = HEADINGS.map((heading) => html("h3", "quiet", heading));
    byId("flow").replaceChildren(...(routes.length ? [this.wires, ...headings, ...cells] : []));
  }

  /** @param {Report} report @param {Route} route @param {number} row */
  addRow(report, route, row) {
    const { path } = route;
    const [card, chain] = [html("div", "node route"), pluginChain(report, route)];
    const [input, output] = [html("div", "cell"), html("div", "cell")];
    const parent = [...this.cards].findLast(([other]) => path.startsWith(`${other}.`))?.[1];
    this.cards.set(path, card);
    card.style.marginLeft = `${(path.split(".").length - 1) * 1.25}rem`;
    const from = parent ?? subject(this.inputs, route.subject, route, row, input);
    this.edges.push({ from, to: card, path, figure: parent ? "calls" : "received", nested: Boolean(parent) });
    const stages = [card, ...chain.children];
    for (const [index, to] of stages.slice(1).entries()) {
      this.edges.push({ from: stages[index], to, path, figure: "calls" });
    }
    for (const pattern of route.steps.length ? route.emits : []) {
      const to = subject(this.outputs, pattern, route, row, output);
      this.edges.push({ from: stages[stages.length - 1], to, path, figure: "posted" });
    }
    return [input, card, chain, output];
  }

  /** @param {Report} report @param {Route[]} routes @param {Map<string, Activity>} activities */
  update(report, routes, activities) {
    for (const route of routes) {
      const card = /** @type {HTMLElement} */ (this.cards.get(route.path));
      card.classList.toggle("troubled", route.why !== null);
      fill(card, ...routeCard(route, activities.get(route.path), report.bucket_bounds_s));
    }
    /** @type {(routes: Route[], figure: "received" | "posted") => number[]} */
    const rates = (routes, figure) => routes.map((route) => activities.get(route.path)?.[figure] ?? 0);
    // Each route on a subject gets its own copy of every event, so their rates do not add up.
    for (const { element, routes } of this.inputs) caption(element, rate(Math.max(...rates(routes, "received"))));
    for (const { element, routes } of this.outputs) {
      // Posts are counted by route, so one with several patterns gives only an upper bound for each.
      const [posted, exact] = [sum(rates(routes, "posted")), routes.every((route) => route.emits.length === 1)];
      caption(element, `${exact || !posted ? "" : "≤ "}${rate(posted)}${takers(report, element.title)}`);
    }
    const origin = byId("flow").getBoundingClientRect();
    fill(this.wires, ...this.edges.map((edge) => wire(edge, origin, activities.get(edge.path))));
  }
}

/** @type {(drawn: Subject[], pattern: string, route: Route, row: number, cell: Element) => HTMLElement} */
function subject(drawn, pattern, route, row, cell) {
  let found = drawn.findLast((other) => other.element.title === pattern && row - other.row <= REACH);
  if (!found) {
    const element = html("div", "node subject", html("code", "", pattern), html("small", "quiet"));
    element.title = pattern;
    found = { element, row, routes: [] };
    drawn.push(found);
    cell.append(element);
  }
  found.routes.push(route);
  return found.element;
}

/** @type {(subject: Element, text: string) => void} */
const caption = (subject, text) => fill(subject.children[1], text);

/**
 * Names the routes that take up what is posted to `pattern`.
 * @type {(report: Report, pattern: string) => string}
 */
function takers(report, pattern) {
  const paths = report.routes.filter((it) => it.top && overlap(it.subject, pattern)).map((it) => it.path);
  return paths.length ? ` → ${paths.length > 3 ? `${paths.length} routes` : paths.join(", ")}` : "";
}

/** @type {(left: string, right: string) => boolean} */
function overlap(left, right) {
  const [ours, theirs] = [left.split("."), right.split(".")];
  for (const [index, token] of ours.slice(0, theirs.length).entries()) {
    if (token === ">" || theirs[index] === ">") return true;
    if (token !== theirs[index] && token !== "*" && theirs[index] !== "*") return false;
  }
  return ours.length === theirs.length;
}

/** @type {(report: Report, route: Route) => HTMLElement} */
function pluginChain(report, route) {
  /** @type {(role: string, names: string[]) => HTMLElement} */
  const stage = (role, names) => {
    const plugins = names.map((name) => {
      const hash = report.plugins.find((plugin) => plugin.name === name)?.hash;
      const version = html("small", hash ? "quiet" : "bad", hash?.slice(0, 8) ?? "not loaded");
      return html("div", "plugin", html("b", "", name), version);
    });
    const element = html("div", `node ${role}`, ...plugins);
    element.title = role;
    return element;
  };
  const interceptors = route.steps.length ? route.interceptors.map((name) => stage("interceptor", [name])) : [];
  return html("div", "chain", ...interceptors, ...route.steps.map((names) => stage("handler", names)));
}

/** @type {(route: Route, activity: Activity | undefined, bounds: number[]) => HTMLElement[]} */
function routeCard(route, activity, bounds) {
  const { top } = route;
  const p99 = activity && quantile(0.99, [activity], bounds);
  /** @type {[unknown, string, string][]} */
  const facts = [
    [route.steps.length, "quiet", `${rate(activity?.succeeded ?? 0)} ok`],
    [p99, "quiet", `p99 ${duration(p99 ?? null)}`],
    [top, top?.backlog ? "" : "quiet", `backlog ${count(top?.backlog ?? null)}`],
    [!top, "quiet", route.subject],
    [top?.retries_waiting, "warn", `${count(top?.retries_waiting ?? 0)} to retry`],
    [top?.dropped, "warn", `${count(top?.dropped ?? 0)} shed`],
    [failures(route), "bad", `${count(failures(route))} failed`],
    [route.why, "bad", route.why ?? ""],
  ];
  const status = html("span", `badge ${route.why ? "bad" : route.status === "serving" ? "good" : ""}`, route.status);
  return [
    html("div", "title", html("b", "", route.path), html("small", "quiet", top?.delivery ?? ""), status),
    html("div", "facts", ...facts.filter(([shown]) => shown).map(([, tone, text]) => html("small", tone, text))),
  ];
}

/** @type {(edge: Edge, origin: DOMRect, activity: Activity | undefined) => SVGElement} */
function wire({ from, to, figure, nested }, origin, activity) {
  const [start, end] = [from.getBoundingClientRect(), to.getBoundingClientRect()];
  const [x1, y1] = [start.right - origin.x, start.y + start.height / 2 - origin.y];
  const [x2, y2] = [end.x - origin.x, end.y + end.height / 2 - origin.y];
  // It bends only near its end, where no other row's plugins are in the way.
  const bend = Math.max(x1, x2 - 52);
  const line = nested
    ? `M${x2 - 12},${start.bottom - origin.y}V${y2}`
    : `M${x1},${y1}H${bend}C${(bend + x2) / 2},${y1} ${(bend + x2) / 2 - 8},${y2} ${x2 - 6},${y2}`;
  const traffic = sum([activity?.[figure] ?? 0].flat());
  return svg("path", {
    class: traffic ? "busy" : "",
    d: `${line}H${x2 - 2}m-4,-4l4,4l-4,4`,
    "stroke-width": Math.min(1 + Math.log10(1 + traffic) / 2.5, 3).toFixed(1),
  });
}
