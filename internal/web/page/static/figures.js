// The four figures beside the large word.

import { byId, setText } from "./dom.js";
import { UNKNOWN, ago, compact, duration, number } from "./format.js";
import { hasCount, isReading } from "./states.js";

const RATE_WINDOW_MS = 3000;
const MIN_RATE_WINDOW_MS = 500;

// readings holds the total of inputs over the last few seconds.
let readings = [];

function inputRate({ totals }) {
  const reading = { at: performance.now(), inputs: totals.staged + totals.released + totals.repeats + totals.pulled };
  const hasRestarted = reading.inputs < readings.at(-1)?.inputs;
  if (hasRestarted) readings = [];
  readings.push(reading);
  while (readings[1]?.at < reading.at - RATE_WINDOW_MS) readings.shift();

  const elapsedMs = reading.at - readings[0].at;
  return elapsedMs < MIN_RATE_WINDOW_MS ? UNKNOWN : compact(((reading.inputs - readings[0].inputs) / elapsedMs) * 1000);
}

function lastTensed({ status, now }) {
  if (status.lastTensed) return ago(status.lastTensed.at, now);
  return hasCount(status) ? "never" : UNKNOWN;
}

// showFigures takes null while the present is not known.
export function showFigures(view) {
  if (!view) {
    readings = [];
    for (const id of ["in-transit", "last-tensed", "lag", "rate"]) setText(byId(id), UNKNOWN);
    return;
  }
  const { status } = view;
  setText(byId("in-transit"), hasCount(status) ? number(status.inTransit) : UNKNOWN);
  setText(byId("last-tensed"), lastTensed(view));
  setText(byId("lag"), status.lagSeconds === null ? "unknown" : duration(status.lagSeconds));
  setText(byId("rate"), isReading(status) ? inputRate(status) : UNKNOWN);
}
