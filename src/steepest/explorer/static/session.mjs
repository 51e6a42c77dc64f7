// Keeps what is shown in step with what is wanted, one question to the server at a time.

const DEFAULTS = {
  function: { view: "function", rules: ["gd", "momentum"], momentum: 0.8, steps: 100, at: null },
  line: { view: "line", batch: 20, steps: 100, at: null },
};
/** A change that leaves the view, the start and the rate for the server to choose. */
export const AFRESH = { box: null, start: null, rate: null, at: null };

export async function ask(topic, question = {}) {
  const headers = { "Content-Type": "application/json" };
  const sent = fetch(`api/${topic}`, { method: "POST", headers, body: JSON.stringify(question) });
  const response = await sent.catch(() => {
    throw new Error("The explorer has stopped. Run “steepest explore” again.");
  });
  if (!response.ok)
    throw new Error(`The explorer refused this: ${response.statusText.toLowerCase()}.`);
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

export class Session {
  /** The last good { state, ground, runs }. */
  shown = null;
  #lastOf = structuredClone(DEFAULTS);
  #changes = null;
  #busy = false;

  /** `settled(error, changes)` follows each attempt, and `shown` has moved on if it went well. */
  constructor(formula, settled) {
    this.#lastOf.function.f = formula;
    this.settled = settled;
  }

  /** Changes that come while the server is busy are merged, so a drag never builds up a queue. */
  async change(changes) {
    this.#changes = { ...this.#changes, ...changes };
    if (this.#busy) return;
    document.body.ariaBusy = this.#busy = true;
    while (this.#changes) {
      const next = this.#changes;
      this.#changes = null;
      const error = await this.#attempt(next).catch((error) => error);
      this.settled(error, next, !this.#changes);
    }
    document.body.ariaBusy = this.#busy = false;
  }

  async #attempt(changes) {
    const view = changes.view ?? this.shown?.state.view ?? "function";
    const state = { ...this.#lastOf[view], ...changes };
    if (!state.box || !state.start) {
      const opening = await ask(`${view}/opening`, state);
      state.box ??= opening.box;
      state.start ??= opening.start;
    }
    state.rate ??= (await ask(`${view}/rate`, state)).rate;
    const kept = (name) => String(state[name]) === String(this.shown?.state[name]);
    const ground = ["view", "f", "box"].every(kept)
      ? this.shown.ground
      : await ask(`${view}/ground`, state);
    const same = Object.keys(state).every((name) => name === "at" || kept(name));
    const runs = same ? this.shown.runs : (await ask(`${view}/runs`, state)).runs;
    this.#lastOf[view] = state;
    this.shown = { state, ground, runs };
  }
}
