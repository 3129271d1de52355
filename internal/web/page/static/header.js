// The title, the header and the footer.

import { byId, setText, setTone } from "./dom.js";
import { toneOf } from "./states.js";

// showHeader takes the node that the address asks for, and the last status, if there has been one.
export function showHeader(node, status, failure) {
  const name = status?.fleet ? "fleet" : node || status?.node || "";
  const state = failure ? failure.state : status.state;
  const trouble = !failure && status.stuck ? "stuck" : "";
  document.title = [name, state, trouble, "detecting-tension"].filter(Boolean).join(" · ");

  setText(byId("node"), name);
  setText(byId("state"), state);
  setTone(byId("state"), failure ? "bad" : toneOf(state));
  setText(byId("fingerprint"), status?.fingerprint ? `Fingerprint ${status.fingerprint}` : "");
  if (node) {
    const query = new URLSearchParams({ node });
    byId("to-fleet").hidden = false;
    byId("to-status").href = `status?${query}`;
    byId("to-events").href = `events?${query}`;
  }
}
