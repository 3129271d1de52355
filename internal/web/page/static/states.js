// What the states of the service and of its nodes mean for the page.

const TONES = {
  running: "good",
  healthy: "good",
  degraded: "warn",
  suspended: "warn",
  "catching-up": "warn",
  checking: "bad",
  unhealthy: "bad",
  parked: "bad",
  stuck: "bad",
};

export function toneOf(state) {
  return TONES[state];
}

// isReading tells whether inputs are being counted, be they new or a backlog.
export function isReading(status) {
  return ["running", "degraded", "catching-up"].includes(status.state);
}

// hasCount is false where the status holds only the last count that was known, or none.
export function hasCount(status) {
  return status.counted && isReading(status);
}

// condition names the count of a status or of a node's summary. The number decides, so that the word cannot contradict it.
export function condition(count) {
  if (count.inTransit > 0) return count.stuck ? { word: "Stuck", tone: "bad" } : { word: "Slack", tone: "transit" };
  if (count.inTransit < 0) return { word: "In debt", tone: "warn" };
  return count.tensed ? { word: "Tensed", tone: "tensed" } : { word: "Drained", tone: "" };
}
