// Connects the controls to the session, and the session to the pictures.

import { readAddress, writeAddress } from "./address.mjs";
import { drawFit, drawGround, drawLosses, drawRuns, listOutcomes } from "./pictures.mjs";
import { AFRESH, Session, ask } from "./session.mjs";

const TYPING_MS = 450;
// Playing starts slowly enough to follow each step, and speeds up as the steps get small.
const playingMs = (step) => Math.max(20, 350 / (1 + step / 6));
const RATE_POWERS = [-5, 1.5];
const KEY_MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const byId = (id) => document.getElementById(id);
const on = (id, event, listener) => byId(id).addEventListener(event, listener);
const menu = await ask("menu");
const session = new Session(menu.surfaces[0].f, settled);
const change = (changes) => session.change(changes);
const lastStep = () => Math.max(...session.shown.runs.map((run) => run.points.length - 1));
let map, mapGround, typing, playing;
let dragging = false;

function settled(error, changes, idle) {
  const ofFormula = Boolean(error) && "f" in changes && !changes.box;
  if ("f" in changes) {
    byId("formula-error").textContent = ofFormula ? error.message : "";
    byId("formula").ariaInvalid = ofFormula;
  }
  if (session.shown && !("fallback" in changes)) byId("error").textContent = "";
  if (error && !ofFormula) byId("error").textContent = error.message;
  if (session.shown) {
    draw();
    writeAddress(session.shown.state);
    if (idle) setControls(session.shown.state);
  } else if (!changes.fallback) {
    change({ fallback: true }); // The address was faulty, so open with the defaults.
  }
}

function draw() {
  const { state, ground, runs } = session.shown;
  const lossName = state.view === "line" ? "loss" : "f";
  for (const part of document.querySelectorAll("[data-only]")) {
    part.toggleAttribute("hidden", part.dataset.only !== state.view);
  }
  if (ground !== mapGround) map = drawGround(byId("map"), (mapGround = ground));
  drawRuns(map, runs, state.at);
  drawLosses(byId("losses"), runs, state.at, lossName);
  if (ground.data) drawFit(byId("fit"), ground.data, runs, state.at);
  listOutcomes(byId("outcomes"), runs, state.at, ground.axes, lossName);
  const at = Math.min(state.at ?? Infinity, lastStep());
  byId("at").max = lastStep();
  byId("at-text").value = state.at === null ? "whole run" : `step ${at}`;
}

function setControls(state) {
  for (const tab of document.querySelectorAll("[data-view]"))
    tab.ariaPressed = tab.dataset.view === state.view;
  for (const name of ["momentum", "batch", "steps"].filter((name) => name in state)) {
    byId(name).value = byId(`${name}-text`).value = state[name];
  }
  byId("at").value = state.at ?? lastStep();
  byId("rate-text").value = state.rate;
  const [slider, power] = [byId("rate"), Math.log10(state.rate)];
  if (document.activeElement !== slider) {
    // The slider stretches to reach a function whose rates are out of the ordinary.
    slider.min = power < RATE_POWERS[0] ? Math.floor(power) - 2 : RATE_POWERS[0];
    slider.max = power > RATE_POWERS[1] ? Math.ceil(power) + 2 : RATE_POWERS[1];
    slider.value = power;
  }
  if (state.view !== "function") return;
  byId("surface").value = menu.surfaces.some((surface) => surface.f === state.f) ? state.f : "";
  for (const box of byId("rules").elements) box.checked = state.rules.includes(box.value);
  byId("momentum").disabled = !state.rules.some((rule) => ["momentum", "nesterov"].includes(rule));
}

function chooseFormula() {
  clearTimeout(typing);
  const f = byId("formula").value.trim();
  change(f === session.shown?.state.f ? { f } : { ...AFRESH, f });
}

function stepTo(at) {
  change({ at: Math.min(Math.max(at, 0), lastStep()) });
}

function pause() {
  playing = clearTimeout(playing);
  byId("play").textContent = "Play";
}

function playFrom(at) {
  stepTo(at);
  byId("play").textContent = "Pause";
  playing = setTimeout(() => (at < lastStep() ? playFrom(at + 1) : pause()), playingMs(at));
}

function moveStart(point) {
  change({ start: point.slice(0, session.shown.state.start.length) });
}

/** Scale the view about the end of the first run, or about its middle if that is out of sight. */
function zoom(factor) {
  const { state, runs } = session.shown;
  const end = runs[0].points.at(-1);
  const seen = end.every((value, i) => map.frame[i][0] <= value && value <= map.frame[i][1]);
  const box = state.box.map((edge, i) => {
    const [low, high] = map.frame[i >> 1];
    const centre = seen ? end[i >> 1] : (low + high) / 2;
    return Number((centre + (edge - centre) * factor).toPrecision(10));
  });
  change({ box });
}

const typed = Object.assign(new Option("Your own formula", ""), { disabled: true });
byId("surface").append(
  ...menu.surfaces.map((surface) => new Option(surface.title, surface.f)),
  typed,
);
for (const rule of menu.rules) {
  const box = Object.assign(document.createElement("input"), {
    type: "checkbox",
    value: rule.name,
  });
  box.style.accentColor = rule.colour;
  byId("rules").appendChild(document.createElement("label")).append(box, rule.title);
}

for (const view of ["function", "line"]) {
  on(`view-${view}`, "click", () => {
    pause();
    change({ view });
  });
}
on("surface", "change", ({ target }) => {
  byId("formula").value = target.value;
  chooseFormula();
});
on("formula", "input", () => {
  clearTimeout(typing);
  typing = setTimeout(chooseFormula, TYPING_MS);
});
on("formula-form", "submit", (event) => {
  event.preventDefault();
  chooseFormula();
});
on("rules", "change", () => {
  change({
    rules: [...byId("rules").elements].filter((box) => box.checked).map((box) => box.value),
  });
});

for (const name of ["momentum", "batch", "steps"]) {
  on(name, "input", ({ target }) => {
    byId(`${name}-text`).value = target.value;
    change({ [name]: target.valueAsNumber });
  });
}
on("rate", "input", ({ target }) => {
  const rate = Number((10 ** target.value).toPrecision(2));
  byId("rate-text").value = rate;
  change({ rate });
});
on("rate-text", "change", ({ target }) => {
  // What is no number goes as it was typed, for the server to name in its refusal.
  change({ rate: Number.isFinite(Number(target.value)) ? Number(target.value) : target.value });
});
on("good-rate", "click", ({ target }) => {
  target.focus();
  change({ rate: null });
});

on("play", "click", () => {
  const { at } = session.shown.state;
  if (playing) pause();
  else playFrom(at === null || at >= lastStep() ? 0 : at);
});
for (const [id, move] of [
  ["back", -1],
  ["forward", 1],
]) {
  on(id, "click", () => {
    pause();
    stepTo((session.shown.state.at ?? (move > 0 ? 0 : lastStep())) + move);
  });
}
on("at", "input", ({ target }) => {
  pause();
  change({ at: target.valueAsNumber < lastStep() ? target.valueAsNumber : null });
});

on("map", "pointerdown", (event) => {
  // A finger elsewhere on the map may be scrolling the page.
  dragging =
    event.button === 0 &&
    (event.pointerType !== "touch" || Boolean(event.target.closest("#start")));
  if (dragging) byId("map").setPointerCapture(event.pointerId);
});
on("map", "pointermove", (event) => dragging && moveStart(map.pointAt(event)));
on("map", "touchmove", (event) => dragging && event.preventDefault());
on("map", "lostpointercapture", () => (dragging = false));
on("map", "click", (event) => moveStart(map.pointAt(event)));
on("map", "keydown", (event) => {
  const move = KEY_MOVES[event.key];
  if (!move) return;
  event.preventDefault();
  const stride = (axis) => (move[axis] * (map.frame[axis][1] - map.frame[axis][0])) / 50;
  moveStart(
    session.shown.state.start.map((value, axis) => map.rounded(value + stride(axis), axis)),
  );
});
on("zoom-in", "click", () => zoom(0.5));
on("zoom-out", "click", () => zoom(2));
on("zoom-reset", "click", () => change({ box: null }));
addEventListener("resize", () => {
  mapGround = null;
  if (session.shown) draw();
});

const wanted = readAddress();
byId("formula").value = wanted.f ?? menu.surfaces[0].f;
change(wanted);
