// The pipeline, stage by stage.

import { byId, create, showRows } from "./dom.js";
import { number } from "./format.js";
import { hasCount, toneOf } from "./states.js";

const UNKNOWN_STAGE = { health: "unknown", detail: "" };

// checked is a stage that has a health check. The detail is for when that passes.
function checked(status, name, detail) {
  const check = status.checks.find((check) => check.name === name);
  if (!check || check.health === "unknown") return { health: "unknown", detail: "Not checked" };
  return { health: check.health, detail: check.detail ?? detail };
}

function store(status) {
  return checked(status, "store", "EventStoreDB, over gRPC");
}

function upstream(status) {
  return checked(status, "upstream", status.source.readsAll ? "Lag is measured against $all" : "No view of $all");
}

function junction(status) {
  const { source } = status;
  if (!source.reading) return { health: "unknown", detail: "Not reading" };
  const reading = source.reading === "direct" ? "Reading upstream directly" : "Reading the projection";
  const detail = [reading, source.why ?? source.projectionStatus].filter(Boolean).join(" · ");
  return source.junction === "projection" ? checked(status, "projection", detail) : { health: "healthy", detail };
}

function stateMachine(status) {
  const rule = `${status.rule} rule`;
  if (!hasCount(status)) return { health: "unknown", detail: `Not counting · ${rule}` };
  return { health: status.stuck ? "stuck" : "healthy", detail: `${number(status.staged)} staged · ${number(status.released)} released · ${rule}` };
}

function output(status) {
  if (status.state === "parked") return { health: "parked", detail: `Nothing is appended to ${status.outputStream}` };
  return checked(status, "output", `${number(status.totals.outputs)} appended to ${status.outputStream}`);
}

const STAGES = { Store: store, Upstream: upstream, Junction: junction, "State machine": stateMachine, Output: output };

// showStages takes no status while the present is not known.
export function showStages(status) {
  const rows = Object.entries(STAGES).map(([title, describe]) => {
    const { health, detail } = status ? describe(status) : UNKNOWN_STAGE;
    return { tone: toneOf(health), texts: [title, health, detail] };
  });
  showRows(byId("stages"), rows, () => create("li", "", create("p"), create("p"), create("p")));
}
