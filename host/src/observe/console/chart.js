// A small line chart of the last minutes, with each line's latest value above it.

import { fill, html, svg } from "./dom.js";

/** @import { Sample } from "./report.js" */
/** @typedef {{ label: string, tone: string, read: (sample: Sample) => number | null }} Line */
/** @typedef {{ format: (value: number | null) => string, logarithmic?: boolean }} Scale */

export const WINDOW_MS = 120_000;
/** A young page spreads what it has over this long. */
const SHORTEST_MS = 20_000;
/** Samples further apart than this are not joined: nothing is known of the time between. */
const GAP_MS = 5_000;

/** @type {(panel: Element, title: string, samples: Sample[], scale: Scale, lines: Line[]) => void} */
export function drawChart(panel, title, samples, { format, logarithmic }, lines) {
  const values = lines.map((line) => samples.map(line.read));
  const known = values.flat().filter((value) => value !== null);
  const [floor, peak] = [Math.min(...known) / 2, Math.max(0, ...known)];
  /** @type {(value: number) => number} */
  const height = (value) => (logarithmic ? Math.log(value / floor) / Math.log(peak / floor) : value / (peak || 1));
  const end = samples.at(-1)?.at_ms ?? 0;
  const span = Math.max(end - (samples[0]?.at_ms ?? 0), SHORTEST_MS);
  const plot = svg("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  for (const [index, { tone }] of lines.entries()) {
    // Lines that never leave zero would only hide each other.
    if (index > 0 && !values[index].some(Boolean)) continue;
    const steps = values[index].map((value, at) => {
      if (value === null) return "";
      const joined = at > 0 && values[index][at - 1] !== null && samples[at].at_ms - samples[at - 1].at_ms < GAP_MS;
      const point = `${100 - (100 * (end - samples[at].at_ms)) / span},${100 - 100 * height(value)}`;
      return joined ? `L${point}` : `M${point}h0`;
    });
    plot.prepend(svg("path", { class: tone, d: steps.join("") }));
  }
  const latest = lines.map(({ label, tone }, index) =>
    html("div", tone, html("dt", "", label), html("dd", "", format(values[index].at(-1) ?? null))),
  );
  const notes = [
    `last ${Math.round(span / 1000)} s`,
    logarithmic ? "log scale" : "",
    peak ? `peak ${format(peak)}` : "",
  ];
  const axis = html("div", "axis quiet", ...notes.map((text) => html("span", "", text)));
  fill(panel, html("h2", "", title), html("dl", "legend", ...latest), plot, axis);
}
