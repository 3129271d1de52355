// Requests to the service. Their paths are relative, so that a proxy may put the page anywhere.

const TIMEOUT_SECONDS = 3;
const NOT_SERVED = "this process does not serve node";

// Failure is why the page cannot know the present. Its state is shown in place of the service's.
export class Failure extends Error {
  constructor(state, cause, remedy) {
    super(cause, { cause });
    this.state = state;
    this.remedy = remedy;
  }
}

function unreachable(cause) {
  return new Failure("unreachable", cause, "Check the process, and any proxy in front of it. This page keeps trying.");
}

async function fetchText(path) {
  try {
    const response = await fetch(path, { signal: AbortSignal.timeout(TIMEOUT_SECONDS * 1000) });
    return { code: response.status, text: await response.text() };
  } catch (error) {
    const isTimeout = error.name === "TimeoutError";
    throw unreachable(isTimeout ? `The service did not answer within ${TIMEOUT_SECONDS} s.` : "The service does not answer.");
  }
}

function parseOrNull(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// fetchJSON looks at the answer's shape, since a proxy may answer in the service's place, in JSON too.
async function fetchJSON(path, parameters, isExpected) {
  const { code, text } = await fetchText(`${path}?${new URLSearchParams(parameters)}`);
  if (code === 404 && text.startsWith(NOT_SERVED)) {
    throw new Failure("not served", text.trim(), "Check the id. The node may belong to another shard, or may not have been found yet.");
  }
  if (code !== 200) throw unreachable(`The request for /${path} was answered with HTTP ${code}.`);
  const answer = parseOrNull(text);
  if (!isExpected(answer)) throw unreachable(`The answer to /${path} is not the service's.`);
  return answer;
}

export function fetchView(node) {
  return fetchJSON("view", { node }, (view) => Boolean(view?.status?.state) && Array.isArray(view.spans));
}

export function fetchNodes(search) {
  return fetchJSON("nodes", { search }, (list) => Array.isArray(list?.nodes));
}
