// A fleet's nodes: how many are in each state, and those that the search finds, the most urgent first.

import { byId, create, setMessage, setText, setTone, showList, showRows } from "./dom.js";
import { UNKNOWN, ago, counted, number } from "./format.js";
import { condition, isReading } from "./states.js";

const TALLIES = [
  { field: "parked", name: "Parked", tone: "bad" },
  { field: "stuck", name: "Stuck", tone: "bad" },
  { field: "inDebt", name: "In debt", tone: "warn" },
  { field: "catchingUp", name: "Catching up", tone: "warn" },
  { field: "running", name: "Running", tone: "good" },
  { field: "tensed", name: "Tensed", tone: "tensed" },
];

// isCurrent is false while the nodes' counts are only the last that were known.
function isCurrent(view) {
  return view !== null && isReading(view.status);
}

function showTallies(view) {
  const rows = TALLIES.map(({ field, name, tone }) => {
    if (!isCurrent(view)) return { texts: [UNKNOWN, name] };
    const count = view.status.fleet[field];
    return { tone: count > 0 ? tone : "", texts: [number(count), name] };
  });
  showRows(byId("tallies"), rows, () => create("li", "", create("b"), create("span")));
}

function nodeCondition(summary, view) {
  if (view && summary.state === "parked") return { word: "Parked", tone: "bad" };
  if (!isCurrent(view)) return { word: "Unknown" };
  if (summary.state === "catching-up") return { word: "Catching up", tone: "warn" };
  return condition(summary);
}

function createRow() {
  return create("tr", "", create("td", "id", create("a")), create("td", "dot"), create("td", "cause"), create("td", "age"), create("td", "count"));
}

function showNode(row, summary, view) {
  const [idCell, stateCell, causeCell, ageCell, countCell] = row.children;
  const { word, tone } = nodeCondition(summary, view);
  const link = idCell.firstChild;
  link.href = `?${new URLSearchParams({ node: summary.node })}`;
  setText(link, summary.node);
  setTone(row, tone);
  setText(stateCell, word);
  setMessage(causeCell, view ? (summary.cause ?? "") : "");
  setText(ageCell, view && summary.lastTensedAt ? ago(summary.lastTensedAt, view.now) : UNKNOWN);
  setText(countCell, isCurrent(view) && summary.counted ? number(summary.inTransit) : UNKNOWN);
}

function matchesNote({ nodes, matches }) {
  if (matches === nodes.length) return counted(matches, "node");
  return `The first ${number(nodes.length)} of ${counted(matches, "node")}. Search for the others.`;
}

// showFleet takes a null view while the present is not known, and a null list before the first.
export function showFleet(isFleet, view, list) {
  byId("fleet").hidden = !isFleet;
  if (!isFleet) return;
  showTallies(view);
  setText(byId("matches"), list ? matchesNote(list) : "");
  showList(byId("nodes"), list?.nodes ?? [], createRow, (row, summary) => showNode(row, summary, view));
}
