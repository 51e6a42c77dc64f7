// The state of the page, as the query of its address.

const numbers = (text) => text.split(",").map(Number);
const READERS = {
  view: (text) => (text === "line" ? "line" : "function"),
  f: String,
  rules: (text) => text.split(","),
  box: numbers,
  start: numbers,
  rate: Number,
  momentum: Number,
  batch: Number,
  steps: Number,
  at: (text) => Math.max(0, Math.floor(Number(text)) || 0),
};
// Browsers refuse a page that rewrites its address at the pace of a drag.
const PAUSE_MS = 300;
let pending;
let writtenAt = -PAUSE_MS;

export function readAddress() {
  const fields = [...new URLSearchParams(location.search)];
  const known = fields.filter(([name]) => Object.hasOwn(READERS, name));
  return Object.fromEntries(known.map(([name, text]) => [name, READERS[name](text)]));
}

export function writeAddress(state) {
  const fields = Object.keys(READERS).filter((name) => state[name] != null);
  const query = new URLSearchParams(fields.map((name) => [name, state[name]]));
  clearTimeout(pending);
  pending = setTimeout(
    () => {
      history.replaceState(null, "", `?${query}`.replaceAll("%2C", ","));
      writtenAt = performance.now();
    },
    writtenAt + PAUSE_MS - performance.now(),
  );
}
