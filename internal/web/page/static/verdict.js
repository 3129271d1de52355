// The large word, what it means, and why the flow is not tensed.

import { byId, create, setText, setTone, showList } from "./dom.js";
import { counted, number } from "./format.js";
import { condition, hasCount, isReading } from "./states.js";

const ONLY_SHARD = "0/1";

function whyInTransit(status) {
  const sentences = [`Not tensed, because ${counted(status.inTransit, "staged proposal")} ${status.inTransit === 1 ? "has" : "have"} not been released.`];
  if (status.passedBy > status.unansweredPulls) {
    sentences.push(`${counted(status.passedBy, "pull")} passed by one proposal while others came and went.`);
  } else if (status.unansweredPulls > 0) {
    sentences.push(`There ${status.unansweredPulls === 1 ? "has" : "have"} been ${counted(status.unansweredPulls, "pull")} with no release.`);
  }
  if (status.lostAfter) sentences.push(`A proposal that ${counted(status.lostAfter, "pull")} pass by is written off.`);
  return sentences.join(" ");
}

function whyDrained(status) {
  const noPull = status.totals.pulled === 0 ? " No pull has been read since the service started." : "";
  if (status.rule === "eager") return `Once there has been a pull, the eager rule emits as soon as the count reaches 0.${noPull}`;
  return `Not tensed yet, because no pull has come since the count reached 0. The next pull will be tensed.${noPull}`;
}

function whyInDebt(status) {
  if (status.rule === "eager") return "Not tensed, because the eager rule emits only at a count of exactly 0.";
  return "Pulls are tensed too early, until a late Staged or a correction pays the debt.";
}

function whyTensed(status) {
  if (status.rule === "once") return "The once rule emits at the first such pull only, and then waits for the producer to stage again.";
  return "Every pull is tensed until the producer stages again.";
}

function countVerdict(status) {
  const { word, tone } = condition(status);
  switch (word) {
    case "Stuck":
      return { word, tone, meaning: "Something in transit is never released.", why: whyInTransit(status) };
    case "Slack":
      return { word, tone, meaning: "Proposals are on their way.", why: whyInTransit(status) };
    case "In debt":
      return { word, tone, meaning: `${number(-status.inTransit)} more released than staged.`, why: whyInDebt(status) };
    case "Tensed":
      return { word, tone, meaning: "The consumer has run dry.", why: whyTensed(status) };
    default:
      return { word, tone, meaning: "Nothing is in transit.", why: whyDrained(status) };
  }
}

function fleetVerdict({ fleet, state }) {
  const nodes = counted(fleet.nodes, "node");
  const meaning = fleet.shard !== ONLY_SHARD ? `${nodes} in shard ${fleet.shard}.` : `${nodes} in the fleet.`;
  const troubles = [];
  if (fleet.parked > 0) troubles.push(`${number(fleet.parked)}\u00a0parked`);
  if (fleet.stuck > 0) troubles.push(`${number(fleet.stuck)}\u00a0stuck`);
  if (troubles.length > 0) {
    return { word: troubles.join(", "), tone: "bad", meaning, why: "Parked and stuck nodes are not tensed. Open one below for its remedy." };
  }
  if (state === "catching-up" || fleet.catchingUp > 0) {
    return { word: "Catching up", tone: "warn", meaning, why: "A node gets no output for a new pull until it has read its backlog." };
  }
  if (fleet.nodes === 0) return { word: "No nodes", meaning, why: "A node appears with the first event in a stream of its own." };
  return { word: "All running", tone: "good", meaning, why: "No node is parked or stuck." };
}

function verdictOf(status, failure) {
  if (failure) return { word: "Unknown", meaning: "The page has no present count.", why: "The chart and the events below are the last that were received." };
  if (status.state === "parked") {
    return { word: "Parked", tone: "bad", meaning: "This node gets no outputs.", why: "Not tensed, because the node is refused for the cause above." };
  }
  if (!isReading(status)) {
    return { word: "Not following", meaning: `The service is ${status.state}.`, why: "Nothing is tensed, because this process is not reading upstream." };
  }
  if (status.fleet) return fleetVerdict(status);
  if (status.state === "catching-up" || !status.counted) {
    return { word: "Catching up", tone: "warn", meaning: "The count is from the backlog.", why: "New pulls are not tensed until the backlog has been read." };
  }
  return countVerdict(status);
}

function showStuckKeys(status) {
  const isStuckNode = Boolean(status?.stuck) && !status.fleet && hasCount(status);
  byId("keys").hidden = !isStuckNode;
  if (!isStuckNode) return;
  const keys = status.inTransitKeys ?? [];
  const noKeys = "Which proposals are in transit is not known: they have no keys, or a release did not name its own.";
  setText(byId("keys-label"), keys.length > 0 ? "Keys of the oldest in transit:" : noKeys);
  showList(byId("key-list"), keys, () => create("li"), setText);
}

export function showVerdict(status, failure) {
  const verdict = verdictOf(status, failure);
  setText(byId("flow"), verdict.word);
  setTone(byId("flow"), verdict.tone);
  setText(byId("meaning"), verdict.meaning);
  setText(byId("why"), verdict.why);
  showStuckKeys(status);
}
