// Events only update what is held here. Drawing runs on its own clock, so its
// cost does not grow with the flow. All text goes in by textContent.

const SPAN = 30_000; // Milliseconds on the chart,
const BIN = 50; // and in one of its columns: the server's turn.
const NEWEST = 100; // The most events taken in a turn. The server counts the rest as missed.
const ROWS = 9;

const KINDS = {
  LocalProposalStaged: ["Staged", "transit"],
  LocalProposalAccepted: ["Released", "good"],
  ConsensusReached: ["Pulled", ""],
  Unreadable: ["Unreadable", "bad"],
};
const TONES = { running: "good", healthy: "good", degraded: "warn", suspended: "warn", "catching-up": "warn", checking: "bad", unhealthy: "bad" };

const $ = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en").format;
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
const clock = new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 }).format;

let status = null;
let reachable = false;
let now = null; // The latest count and verdict, from an input or a status.
let inputAt = -Infinity;
let tensedAt = null;
let missedAt = -Infinity;
const bins = [];
const recent = [];
const totals = [];

function record(inTransit, tensed) {
  const at = Math.floor(performance.now() / BIN) * BIN;
  if (bins.at(-1)?.at !== at) bins.push({ at, low: inTransit, high: inTransit, mark: null });
  while (bins[1]?.at < at - SPAN) bins.shift();
  const bin = bins.at(-1);
  bin.low = Math.min(bin.low, inTransit);
  bin.high = Math.max(bin.high, inTransit);
  bin.last = inTransit;
  if (tensed) bin.mark = inTransit;
}

function list(tone, name, from, inTransit = "") {
  recent.unshift({ seen: Date.now(), tone, name, from, inTransit });
  recent.length = Math.min(recent.length, ROWS);
}

function learn(fresh) {
  status = fresh;
  reachable = true;
  const at = performance.now();
  if (at - inputAt > 1000) { // Else the stream of inputs is the newer of the two.
    now = status;
    record(status.inTransit, false);
  }
  const total = status.totals.staged + status.totals.released + status.totals.pulled;
  if (total < totals.at(-1)?.total) totals.length = 0; // The process has restarted.
  totals.push({ at, total });
  while (totals[1]?.at < at - 3000) totals.shift();
  tensedAt = status.lastTensed && Math.max(tensedAt, Date.parse(status.lastTensed.at));
}

function listen() {
  const source = new EventSource(`events?newest=${NEWEST}`);
  const on = (name, handle) => source.addEventListener(name, (event) => handle(JSON.parse(event.data)));
  // Marks come from inputs, since an output event is sent only by the replica that appended it.
  on("input", (input) => {
    // The verdict stands from one pull to the next, or it would change too fast to read.
    now = { inTransit: input.inTransit, tensed: input.tensed || (now.tensed && input.kind !== "ConsensusReached") };
    inputAt = performance.now();
    record(input.inTransit, input.tensed);
    const [name, tone] = KINDS[input.kind] ?? [input.kind, ""];
    const from = `${input.revision}@${input.stream}`;
    list(tone, name, from, input.inTransit);
    if (input.tensed) {
      tensedAt = Date.now();
      list("tensed", "Tensed", from, input.inTransit);
    }
  });
  on("state", (fresh) => {
    if (status && status.state !== fresh.state) list(TONES[fresh.state], fresh.state, fresh.cause ?? "");
    learn(fresh);
  });
  on("missed", () => (missedAt = performance.now()));
  source.onerror = () => { // The browser would not try again after a refusal.
    source.close();
    setTimeout(listen, 2000);
  };
}

async function poll() {
  try {
    learn(await (await fetch("status", { signal: AbortSignal.timeout(4000) })).json());
  } catch {
    reachable = false;
  }
  setTimeout(poll, 1000);
}

// put leaves what has not changed alone, so that text can be selected.
function put(element, text, tone) {
  if (element.textContent !== String(text)) element.textContent = text;
  if (tone !== undefined) element.dataset.tone = tone;
}

// fill makes the parent's children show the rows, each a tone and then its texts.
function fill(parent, rowTag, cellTag, rows) {
  while (parent.children.length > rows.length) parent.lastChild.remove();
  rows.forEach(([tone, ...texts], i) => {
    const row = parent.children[i] ?? parent.appendChild(document.createElement(rowTag));
    row.dataset.tone = tone ?? "";
    texts.forEach((text, j) => put(row.children[j] ?? row.appendChild(document.createElement(cellTag)), text));
  });
}

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]].find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function verdict() {
  if (!status.source.reading) return ["Not following", "", `The service is ${status.state}.`];
  if (status.state === "catching-up") return ["Catching up", "warn", "These counts are from the backlog."];
  if (now.tensed) return ["Tensed", "tensed", "The consumer has run dry."];
  if (now.inTransit > 0) return ["Slack", "transit", "Proposals are on their way."];
  return ["Drained", "", "Nothing is in transit."];
}

function stages() {
  const { source, totals } = status;
  const checked = (title, name, detail) => {
    const check = status.checks.find((check) => check.name === name);
    return [TONES[check.health], title, check.health, check.detail ?? (check.health === "unknown" ? "Not checked" : detail)];
  };
  const health = source.reading ? "healthy" : "unknown";
  const reading = source.reading === "direct" ? "Reading upstream directly" : "Reading the projection";
  const junction = source.reading ? [reading, source.why ?? source.projectionStatus].filter(Boolean).join(" · ") : "Not reading";
  return [
    checked("Store", "store", "EventStoreDB, over gRPC"),
    checked("Upstream", "upstream", source.readsAll ? "Lag is measured against $all" : "No view of $all"),
    source.junction === "projection" ? checked("Junction", "projection", junction) : [TONES[health], "Junction", health, junction],
    [TONES[health], "State machine", health, `${number(status.staged)} staged · ${number(status.released)} released · ${status.rule} rule`],
    checked("Output", "output", `${number(totals.outputs)} appended to ${status.outputStream}`),
  ];
}

function render() {
  if (!status) return;
  const state = reachable ? status.state : "unreachable";
  document.body.classList.toggle("stale", !reachable);
  document.title = `${status.node} · ${state} · detecting-tension`;
  put($("node"), status.node);
  put($("state"), state, reachable ? TONES[state] ?? "" : "bad");
  put($("fingerprint"), `Fingerprint ${status.fingerprint}`);
  const trouble = reachable ? status : { cause: "The service does not answer.", remedy: "This is the last that it said." };
  fill($("notices"), "li", "p", [trouble, ...status.notices].filter((notice) => notice.cause)
    .map((notice) => [notice === trouble && state !== "degraded" ? "bad" : "warn", notice.cause, notice.remedy ?? ""]));

  const [word, tone, meaning] = verdict();
  put($("flow"), word, tone);
  put($("meaning"), meaning);
  const unread = status.state === "checking"; // The output stream may not have been read yet.
  put($("in-transit"), unread ? "–" : number(now.inTransit));
  const ago = (Date.now() - tensedAt) / 1000;
  put($("last-tensed"), tensedAt === null ? (unread ? "–" : "never") : ago < 1 ? "just now" : `${duration(ago)} ago`);
  put($("lag"), status.lagSeconds === null ? "unknown" : duration(status.lagSeconds));
  const seconds = (totals.at(-1).at - totals[0].at) / 1000;
  put($("rate"), seconds < 0.5 ? "–" : compact((totals.at(-1).total - totals[0].total) / seconds));
  put($("sampled"), performance.now() - missedAt < SPAN ? "Sampled: the flow is faster than the page" : "");

  fill($("stages"), "li", "p", stages());
  if ($("hold").ariaPressed !== "true") {
    fill($("events"), "tr", "td", recent.map((event) => [event.tone, clock(event.seen), event.name, event.from, event.inTransit]));
  }
}

function draw() {
  const canvas = $("chart");
  const { clientWidth: width, clientHeight: height } = canvas;
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const style = getComputedStyle(canvas);
  const pen = canvas.getContext("2d");
  const ink = (name, alpha = 1) => {
    pen.fillStyle = pen.strokeStyle = style.getPropertyValue(name);
    pen.globalAlpha = alpha;
  };
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);

  const high = Math.max(4, ...bins.map((bin) => bin.high));
  const low = Math.min(0, ...bins.map((bin) => bin.low));
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = power * [1, 2, 5, 10].find((times) => times * power * 5 >= high - low);
  const [floor, ceiling] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
  const [left, right, top, bottom, time] = [36, width - 6, 8, height - 26, performance.now()];
  const x = (at) => Math.max(left, right - ((time - at) / SPAN) * (right - left));
  const y = (count) => bottom - ((count - floor) / (ceiling - floor)) * (bottom - top);

  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  pen.textAlign = "right";
  for (let count = floor; count <= ceiling; count += step) {
    ink("--rule");
    pen.fillRect(left, Math.round(y(count)), right - left, 1);
    ink("--quiet");
    pen.fillText(compact(count), left - 10, y(count));
  }
  for (let ago = 0; ago <= SPAN; ago += SPAN / 3) {
    pen.textAlign = ago === 0 ? "right" : ago === SPAN ? "left" : "center";
    pen.fillText(ago ? `${ago / 1000} s ago` : "now", x(time - ago), height - 7);
  }

  // Rectangles, one colour at a time: a path of thousands of steps is slow where there is no GPU.
  const columns = bins.map((bin, i) => ({
    bin,
    before: bins[i - 1]?.last ?? bin.last,
    from: Math.round(x(bin.at)),
    to: Math.round(x(bins[i + 1]?.at ?? (reachable ? time : bin.at))),
  })).filter(({ to }) => to > left);
  const marked = columns.filter(({ bin, from }) => bin.mark !== null && from > left);
  ink("--tensed", 0.2);
  for (const { from } of marked) pen.fillRect(from, top, 1, bottom - top);
  ink("--transit", 0.12);
  for (const { bin, from, to } of columns) pen.fillRect(from, y(0), to - from, y(bin.last) - y(0));
  ink("--transit");
  for (const { bin, before, from, to } of columns) {
    const [peak, trough] = [y(Math.max(before, bin.high)), y(Math.min(before, bin.low))];
    pen.fillRect(from, y(bin.last) - 0.75, to - from, 1.5);
    if (from > left) pen.fillRect(from, peak - 0.75, 1, trough - peak + 1.5);
  }
  ink("--tensed");
  for (const { bin, from } of marked) {
    pen.beginPath();
    pen.arc(from + 0.5, y(bin.mark), width < 500 ? 1.75 : 3.5, 0, 2 * Math.PI);
    pen.fill();
  }
}

// repeat rests while the page is hidden, since animation frames do.
function repeat(work, pause) {
  requestAnimationFrame(() => {
    setTimeout(repeat, pause, work, pause);
    work();
  });
}

$("hold").onclick = ({ target }) => (target.ariaPressed = String(target.ariaPressed !== "true"));
listen();
poll();
repeat(render, 200);
repeat(draw, matchMedia("(prefers-reduced-motion)").matches ? 1000 : 35);
