// The list of recent events, newest first.

import { byId, create, showRows } from "./dom.js";
import { clock, counted, number } from "./format.js";
import { toneOf } from "./states.js";

const MAX_ROWS = 9;

const KINDS = {
  LocalProposalStaged: { name: "Staged", tone: "transit" },
  LocalProposalAccepted: { name: "Released", tone: "good" },
  ConsensusReached: { name: "Pulled", tone: "" },
  InTransitSet: { name: "Corrected", tone: "warn" },
  Unreadable: { name: "Unreadable", tone: "bad" },
};

function remarks(input) {
  const parts = [];
  const keys = input.keys?.filter(Boolean) ?? [];
  if (input.proposals > 1) parts.push(counted(input.proposals, "proposal"));
  if (keys.length > 0) parts.push(`${keys.length === 1 ? "key" : "keys"} ${keys.join(", ")}`);
  if (input.repeats) parts.push(counted(input.repeats, "repeat"));
  if (input.writtenOff) parts.push(`${number(input.writtenOff)} written off`);
  if (input.forgiven) parts.push(`${number(input.forgiven)} forgiven`);
  return parts;
}

function stateRow({ at, node, state, cause }) {
  const subject = node ?? "the service";
  return { tone: toneOf(state), texts: [clock(at), state, cause ? `${subject} · ${cause}` : subject, ""] };
}

function inputRows({ at, input }) {
  const kind = KINDS[input.kind] ?? { name: input.kind };
  const origin = `${input.revision}@${input.stream}`;
  const count = number(input.inTransit);
  const rows = [{ tone: kind.tone, texts: [clock(at), kind.name, [origin, ...remarks(input)].join(" · "), count] }];
  if (input.tensed) rows.push({ tone: "tensed", texts: [clock(at), "Tensed", origin, count] });
  return rows;
}

function createRow() {
  return create("tr", "", create("td", "time"), create("td", "dot"), create("td", "detail"), create("td", "count"));
}

const hold = byId("hold");
const isHeld = () => hold.getAttribute("aria-pressed") === "true";
hold.addEventListener("click", () => hold.setAttribute("aria-pressed", String(!isHeld())));

export function showEvents(events) {
  if (isHeld()) return;
  const rows = events.flatMap((event) => (event.input ? inputRows(event) : stateRow(event)));
  showRows(byId("events"), rows.reverse().slice(0, MAX_ROWS), createRow);
}
