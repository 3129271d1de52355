// The chart of the count. It draws the spans that the service measured, and shades the rest as gaps.

import { byId, setText, showList } from "./dom.js";
import { compact } from "./format.js";

const WINDOW_MS = 30_000;
// The last measurement is always a moment old, which is no gap.
const FRESH_MS = 100;
// The left margin has room for a count as wide as "-1.5K".
const MARGIN = { left: 46, right: 6, top: 8, bottom: 26 };
const MIN_TOP_COUNT = 4;
const MAX_GRID_STEPS = 5;

// gridCounts gives round counts that cover the spans.
function gridCounts(spans) {
  const high = Math.max(MIN_TOP_COUNT, ...spans.map((span) => span.high));
  const low = Math.min(0, ...spans.map((span) => span.low));
  const power = 10 ** Math.floor(Math.log10((high - low) / MIN_TOP_COUNT));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * MAX_GRID_STEPS >= high - low);
  const counts = [];
  for (let index = Math.floor(low / step); index <= Math.ceil(high / step); index++) counts.push(index * step);
  return counts;
}

// scaleFor maps an age to x and a count to y.
function scaleFor(counts) {
  const { width, height } = byId("chart").getBoundingClientRect();
  const left = MARGIN.left;
  const right = width - MARGIN.right;
  const top = MARGIN.top;
  const bottom = height - MARGIN.bottom;
  const x = (ageMs) => Math.round(right - Math.min(ageMs / WINDOW_MS, 1) * (right - left));
  const y = (count) => Math.round(bottom - ((count - counts[0]) / (counts.at(-1) - counts[0])) * (bottom - top));
  return { left, right, top, bottom, x, y };
}

function linePath(spans, { x, y }) {
  const steps = spans.map((span, index) => {
    const touchesPrevious = spans[index - 1]?.to === span.from;
    const start = touchesPrevious ? "" : `M${x(span.from)} ${y(span.last)}`;
    return `${start}V${y(span.low)}V${y(span.high)}V${y(span.last)}H${x(span.to)}`;
  });
  return steps.join("");
}

function areaPath(spans, { x, y }) {
  return spans.map((span) => `M${x(span.from)} ${y(0)}V${y(span.last)}H${x(span.to)}V${y(0)}Z`).join("");
}

function gapsPath(spans, { x, top, bottom }) {
  const gaps = [];
  let measuredTo = WINDOW_MS;
  for (const span of spans) {
    if (span.from < measuredTo) gaps.push({ from: measuredTo, to: span.from });
    measuredTo = span.to;
  }
  if (measuredTo > FRESH_MS) gaps.push({ from: measuredTo, to: 0 });
  return gaps.map((gap) => `M${x(gap.from)} ${top}H${x(gap.to)}V${bottom}H${x(gap.from)}Z`).join("");
}

function showLabels(counts, { left, bottom, x, y }) {
  const labels = counts.map((count) => ({ text: compact(count), x: left - 10, y: y(count), anchor: "end" }));
  ["start", "middle", "middle", "end"].forEach((anchor, index, anchors) => {
    const ageMs = WINDOW_MS - (index * WINDOW_MS) / (anchors.length - 1);
    labels.push({ text: ageMs > 0 ? `${ageMs / 1000} s ago` : "now", x: x(ageMs), y: bottom + 18, anchor });
  });
  const createLabel = () => document.createElementNS(byId("chart").namespaceURI, "text");
  showList(byId("chart-labels"), labels, createLabel, (element, label) => {
    element.setAttribute("x", label.x);
    element.setAttribute("y", label.y);
    element.setAttribute("text-anchor", label.anchor);
    setText(element, label.text);
  });
}

function keptNote(view, viewAgeMs) {
  if (view.status.fleet) return "The sum over all nodes, read every second";
  const keptMs = view.keptMillis + viewAgeMs;
  if (keptMs >= WINDOW_MS) return "";
  return `Kept for ${Math.ceil(keptMs / 1000)} s, since the service started or this node was opened`;
}

// showChart takes the last view, or null, and how long ago that came.
export function showChart(view, viewAgeMs) {
  const spans = (view?.spans ?? [])
    .map((span) => ({ ...span, from: span.from + viewAgeMs, to: span.to + viewAgeMs }))
    .filter((span) => span.to < WINDOW_MS);
  const tensed = spans.filter((span) => span.tensed && span.from < WINDOW_MS);
  const counts = gridCounts(spans);
  const scale = scaleFor(counts);
  const { left, right, top, bottom, x, y } = scale;
  const draw = (id, path) => byId(id).setAttribute("d", path);

  draw("chart-gaps", gapsPath(spans, scale));
  draw("chart-grid", counts.map((count) => `M${left} ${y(count)}H${right}`).join(""));
  draw("chart-area", areaPath(spans, scale));
  draw("chart-line", linePath(spans, scale));
  draw("chart-rays", tensed.map((span) => `M${x(span.from)} ${top}V${bottom}`).join(""));
  // A line of no length with round ends is a dot.
  draw("chart-marks", tensed.map((span) => `M${x(span.from)} ${y(span.low)}h0`).join(""));
  showLabels(counts, scale);
  byId("mark-legend").hidden = Boolean(view?.status.fleet);
  setText(byId("kept"), view ? keptNote(view, viewAgeMs) : "");
}
