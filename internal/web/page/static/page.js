// The page asks the service for a view, shows it, and asks again. It works out no count of its own,
// so its parts cannot disagree. It holds no stream open, because a browser gives all the tabs of one
// service six connections. It waits for no animation frame, because a hidden tab gets none.

import { showBanners } from "./banners.js";
import { showChart } from "./chart.js";
import { byId } from "./dom.js";
import { showEvents } from "./events.js";
import { showFigures } from "./figures.js";
import { showFleet } from "./fleet.js";
import { showHeader } from "./header.js";
import { poll } from "./poll.js";
import { Failure, fetchNodes, fetchView } from "./service.js";
import { showStages } from "./stages.js";
import { showVerdict } from "./verdict.js";

const FAST_POLL_MS = 250;
const SLOW_POLL_MS = 1000;

const query = new URLSearchParams(location.search);
const node = query.get("node") ?? "";
const search = byId("search");

// The last answers, and when the view came. While failure is set they tell only of the past.
let view = null;
let viewAt = 0;
let nodeList = null;
let failure = null;

function redrawChart() {
  showChart(view, failure ? performance.now() - viewAt : 0);
}

function show() {
  const present = failure ? null : view;
  const isFleet = Boolean(view?.status.fleet);
  showHeader(node, view?.status, failure);
  showBanners(view?.status, failure);
  showVerdict(present?.status, failure);
  showFigures(present);
  showFleet(isFleet, present, nodeList);
  redrawChart();
  showStages(present?.status);
  showEvents(view?.events ?? []);
}

async function refresh() {
  try {
    view = await fetchView(node);
    viewAt = performance.now();
    if (view.status.fleet) nodeList = await fetchNodes(search.value.trim());
    failure = null;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    failure = error;
  }
  show();
}

// A fleet's view costs the service a walk over all its nodes.
function pauseMs() {
  const isSlow = failure || document.hidden || view?.status.fleet || matchMedia("(prefers-reduced-motion)").matches;
  return isSlow ? SLOW_POLL_MS : FAST_POLL_MS;
}

search.value = query.get("search") ?? "";
const refreshSoon = poll(refresh, pauseMs);

search.addEventListener("input", () => {
  history.replaceState(null, "", `?${new URLSearchParams({ search: search.value })}`);
  refreshSoon();
});
// The chart is drawn in pixels. When a scroll bar or the window narrows it, its right end would be cut off until the next answer.
new ResizeObserver(redrawChart).observe(byId("chart"));
document.addEventListener("visibilitychange", refreshSoon);
// A browser may stop the scripts of a hidden tab, whose title would then claim the last state for ever.
document.addEventListener("freeze", () => {
  failure = new Failure("asleep", "The browser has put this tab to sleep.", "The page goes on when the tab wakes.");
  show();
});
