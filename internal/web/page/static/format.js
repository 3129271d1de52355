// Numbers and times as the page writes them.

export const UNKNOWN = "–";

export const number = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

const clockFormat = new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 });

export function clock(time) {
  return clockFormat.format(Date.parse(time));
}

// counted gives "1 pull" or "2 pulls".
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

const UNITS = [
  { seconds: 86400, name: "d" },
  { seconds: 3600, name: "h" },
  { seconds: 60, name: "min" },
  { seconds: 1, name: "s" },
];

export function duration(seconds) {
  const unit = UNITS.find((unit) => seconds >= unit.seconds);
  return unit ? `${Math.floor(seconds / unit.seconds)} ${unit.name}` : `${Math.floor(seconds * 1000)} ms`;
}

// ago needs now from the service, since the browser's clock may be set differently.
export function ago(time, now) {
  const seconds = (Date.parse(now) - Date.parse(time)) / 1000;
  return seconds < 1 ? "just now" : `${duration(seconds)} ago`;
}
