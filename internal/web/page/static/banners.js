// The banners at the top: the cause of the state, and the notices.

import { byId, create, setMessage, setTone, showList } from "./dom.js";
import { counted } from "./format.js";
import { toneOf } from "./states.js";

// A fleet's list of nodes shows these, and they may be many.
const KINDS_IN_NODE_LIST = ["parked", "stuck", "debt"];
const MAX_FLEET_NOTICES = 3;

let announcedSubjects = "";

function noticeBanners(status) {
  const isShown = (kind) => !status.fleet || !KINDS_IN_NODE_LIST.includes(kind);
  const notices = status.notices.filter((notice) => isShown(notice.kind)).slice(0, status.fleet ? MAX_FLEET_NOTICES : Infinity);
  const banners = notices.map((notice) => ({
    subject: `${notice.kind} ${notice.node}`,
    tone: toneOf(notice.kind) ?? "warn",
    cause: status.fleet && notice.node ? `node ${JSON.stringify(notice.node)}: ${notice.cause}` : notice.cause,
    remedy: notice.remedy,
  }));

  const unlisted = [];
  for (const [kind, count] of Object.entries(status.noticeCounts)) {
    const left = count - notices.filter((notice) => notice.kind === kind).length;
    if (isShown(kind) && left > 0) unlisted.push(`${counted(left, "notice")} of the kind "${kind}"`);
  }
  if (unlisted.length > 0) {
    banners.push({ subject: "unlisted", tone: "warn", cause: `Not shown here: ${unlisted.join(", ")}.`, remedy: "The log has every notice." });
  }
  return banners;
}

function bannersOf(status, failure) {
  if (failure) return [{ subject: failure.cause, tone: "bad", cause: failure.cause, remedy: failure.remedy }];
  const banners = noticeBanners(status);
  if (status.cause) {
    banners.unshift({ subject: status.cause, tone: toneOf(status.state), cause: status.cause, remedy: status.remedy });
  }
  return banners;
}

// announce speaks only when a banner comes or goes. A stuck count's cause has a new number at every pull,
// so a screen reader that followed the banners themselves would never stop talking.
function announce(banners) {
  const subjects = banners.map((banner) => banner.subject).join("\n");
  if (subjects === announcedSubjects) return;
  announcedSubjects = subjects;
  setMessage(byId("announcement"), banners.flatMap((banner) => [banner.cause, banner.remedy]).filter(Boolean).join(". "));
}

export function showBanners(status, failure) {
  const banners = bannersOf(status, failure);
  const createBanner = () => create("li", "", create("p"), create("p"));
  showList(byId("banners"), banners, createBanner, (element, banner) => {
    setTone(element, banner.tone);
    setMessage(element.firstChild, banner.cause);
    setMessage(element.lastChild, banner.remedy ?? "");
  });
  announce(banners);
}
