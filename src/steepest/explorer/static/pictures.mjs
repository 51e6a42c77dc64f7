// Draws the server's answers. `at` is the step shown, or null for whole runs.

import { Chart, FURTHEST, add, numberText } from "./chart.mjs";

const MOST_DOTS = 60;
// Lengths are shares of the map's width; the head and the room for its name are pixels.
const ARROW = { longest: 0.1, shortest: 0.04, head: 8, name: 14 };
// A label per contour fits a map this wide. A narrower one shows every second label.
const ROOMY_PIXELS = 440;
const STAR = "M0-11 3-3 11-3 5 2 7 10 0 5-7 10-5 2-11-3-3-3Z";

// The loss chart shows no more powers of ten than this below the start, nor than this above it.
const DECADES = { below: 8, above: 1.5 };
// It follows the fastest run until that has fallen this many times as far as the middle one.
const LEAD = 3;
const MAGNIFIED = { width: 80, height: 64, margin: 8 };
// On a curve the parts of a step lie along one line, so they are drawn this many pixels apart.
const LANE = 9;

export const lastStep = (run) => run.points.length - 1;
export const entry = (run, at) => Math.min(at ?? Infinity, lastStep(run));

/** A layer for each run. One that is singled out lies on top. */
function layers(chart, runs) {
  const ordered = runs.toSorted((one, other) => other.faded - one.faded);
  return ordered.map((run) => {
    const look = { stroke: run.colour, class: run.faded ? "faded" : "", "data-run": run.name };
    return [add(chart.marks, "g", look), run];
  });
}

/** Draw what stays while the runs change, and return the chart to draw them on. */
export function drawGround(svg, ground) {
  const chart = new Chart(svg, ground.frame, ground.axes, { grid: Boolean(ground.curve) });
  const { width, height } = chart;
  if (ground.curve) {
    chart.line(chart.ground, ground.curve, { class: "curve" });
  } else {
    const tile = { id: "undefined", width: 12, height: 12, patternUnits: "userSpaceOnUse" };
    add(add(chart.ground, "pattern", tile), "path", { d: "M0 12L12 0", class: "hatch" });
    add(chart.ground, "rect", { width, height, fill: "url(#undefined)" });
    const stretch = `matrix(${width / ground.side} 0 0 ${-height / ground.side} 0 ${height})`;
    const map = add(chart.ground, "g", { transform: stretch });
    for (const band of ground.bands)
      add(map, "path", { d: band.outline, fill: band.colour, class: "band" });
    add(map, "path", { d: ground.lines, class: "contours" });
    for (const label of ground.labels.filter((_, i) => width > ROOMY_PIXELS || i % 2)) {
      const [x, y] = chart.toScreen(label.at);
      add(chart.ground, "text", { x, y, class: "level" }, label.text);
    }
  }
  if (ground.optimum) {
    const transform = `translate(${chart.toScreen(ground.optimum)}) scale(1.5)`;
    add(chart.ground, "path", { d: STAR, transform, class: "optimum" });
  }
  chart.source = ground;
  return chart;
}

export function drawRuns(chart, runs, at, start) {
  chart.marks.replaceChildren();
  for (const [layer, run] of layers(chart, runs)) {
    const points = trace(chart, run);
    const walked = points.slice(0, entry(run, at) + 1);
    if (at !== null) chart.line(layer, points, { class: "path ahead" });
    chart.line(layer, walked, { class: "path" });
    chart.dots(layer, walked.slice(0, MOST_DOTS));
    const head = points[entry(run, at)];
    if (head) chart.dot(layer, head, 6, { fill: run.colour, class: "head" });
  }
  // Arrows for several runs would hide each other, so one run has them all.
  const run = runs.findLast((run) => !run.faded && at < lastStep(run));
  const point = at === null ? start : run && trace(chart, run)[at];
  if (!run || !point || !chart.holds(point)) return;
  drawGradient(chart, point, run.gradients[at ?? 0], run.gradients[0]);
  if (at === null) return;
  const sides = [chart.width, -chart.height];
  const scales = chart.frame.map(([low, high], axis) => sides[axis] / (high - low));
  const [x, y] = chart.toScreen(point);
  drawStep(add(chart.marks, "g", { transform: `translate(${x} ${y})` }), run, at, scales);
}

/** The next step, and the gradient's part of it. On a curve, neither has any height. */
function partsOf(run, at) {
  const step = run.points[at].map((value, i) => run.points[at + 1][i] - value);
  const pull = run.gradients[at].map((slope) => -run.pulls[at] * slope);
  return [step, pull].map(([x, y = 0]) => [x, y]);
}

/** The parts of a step, head to tail from the origin. `scales` has the pixels for each unit. */
function drawStep(layer, run, at, scales) {
  const [step, pull] = partsOf(run, at).map((part) => part.map((value, i) => value * scales[i]));
  const lane = run.points[at].length === 1 ? LANE : 0;
  const moved = ([x, y], lanes) => [x, y - lanes * lane];
  arrow(layer, [0, 0], step, "step");
  arrow(layer, moved([0, 0], 2), moved(pull, 2), "pull");
  arrow(layer, moved(pull, 1), moved(step, 1), "rest");
}

/** The same, as large as its picture allows, since steps soon get too short to see on the map. */
export function drawMagnifiedStep(svg, run, at) {
  const { width, height, margin } = MAGNIFIED;
  const corners = [[0, 0], ...partsOf(run, at)];
  const ends = [0, 1].map((axis) => extent(corners.map((corner) => corner[axis])));
  const room = ([low, high], axis) => ([width, height][axis] - 2 * margin) / (high - low);
  const scale = Math.min(...ends.map(room));
  svg.replaceChildren();
  if (!Number.isFinite(scale)) return;
  const [x, y] = ends.map(([low, high]) => (scale * (low + high)) / 2);
  const transform = `translate(${width / 2 - x} ${height / 2 + y})`;
  drawStep(add(svg, "g", { transform }), run, at, [scale, -scale]);
}

function arrow(layer, [x, y], [toX, toY], kind) {
  const length = Math.min(Math.hypot(toX - x, toY - y), FURTHEST);
  if (!(length >= 1)) return;
  const head = Math.min(ARROW.head, length / 2);
  const d = `M0 0H${length}m${-head} ${-0.6 * head}L${length} 0l${-head} ${0.6 * head}`;
  const turn = (Math.atan2(toY - y, toX - x) * 180) / Math.PI;
  const transform = `translate(${x} ${y}) rotate(${turn})`;
  add(layer, "path", { d, transform, class: `arrow ${kind}` });
}

const extent = (values) => [Math.min(...values), Math.max(...values)];

/** A run in the coordinates of the map. A diverged one is followed only until it leaves. */
function trace(chart, run) {
  const points = run.points.map((point, i) =>
    point.length > 1 ? point : [point[0], run.losses[i]],
  );
  const best = run.losses.indexOf(Math.min(...run.losses));
  const gone = points.findIndex((point, i) => i > best && !chart.holds(point));
  return run.status === "diverged" && gone > 0 ? points.slice(0, gone + 1) : points;
}

function drawGradient(chart, point, gradient, first) {
  const [[left, right], [bottom, top]] = chart.frame;
  const [x, y] = chart.toScreen(point);
  const across = chart.width / (right - left);
  const up = chart.height / (top - bottom);
  if (gradient.includes(null) || !Math.hypot(...gradient)) return;
  if (gradient.length === 1) {
    const turn = (-Math.atan2(gradient[0] * up, across) * 180) / Math.PI;
    add(chart.marks, "path", {
      d: `M${-ARROW.longest * chart.width} 0h${2 * ARROW.longest * chart.width}`,
      transform: `translate(${x} ${y}) rotate(${turn})`,
      class: "tangent",
    });
  }
  // The arrow shrinks with the slope, but not out of sight.
  const share = Math.min(1, Math.hypot(...gradient) / Math.hypot(...first));
  const length = chart.width * (ARROW.shortest + (ARROW.longest - ARROW.shortest) * share);
  const angle = Math.atan2((gradient[1] ?? 0) * up, gradient[0] * across);
  const along = (pixels) => [x + pixels * Math.cos(angle), y - pixels * Math.sin(angle)];
  arrow(chart.marks, [x, y], along(length), "gradient");
  const within = (value, size) => Math.min(Math.max(value, ARROW.name), size - ARROW.name);
  const [nameX, nameY] = along(length + ARROW.name);
  const spot = { x: within(nameX, chart.width), y: within(nameY, chart.height) };
  add(chart.marks, "text", { ...spot, class: "symbol" }, "∇f");
}

/** With a `floor`, the height above that in powers of ten. Runs may leave by the top or bottom. */
export function drawLosses(svg, runs, at, name, floor) {
  if (!runs.length) return svg.replaceChildren();
  const orderly = runs.filter((run) => run.status !== "diverged");
  const lowest = Math.min(floor, ...orderly.flatMap((run) => run.losses));
  const powers = floor !== null && runs[0].losses[0] > lowest;
  const height = (loss) => (powers ? Math.log10(Math.max(loss - lowest, Number.MIN_VALUE)) : loss);
  const start = height(runs[0].losses[0]);
  const spans = (orderly.length ? orderly : runs).map((run) => extent(run.losses.map(height)));
  const drops = spans.map(([low]) => start - low).sort((one, other) => one - other);
  const middle = drops[(drops.length - 1) >> 1];
  let drop = Math.min(drops.at(-1), LEAD * middle || Infinity);
  let rise = Math.max(...spans.map(([, high]) => high - start));
  if (powers) {
    drop = Math.min(Math.max(drop, 1), DECADES.below);
    if (orderly.length) rise = Math.min(rise, DECADES.above);
  }
  const margin = Math.max(0.05 * (drop + rise), 1e-6 * Math.abs(start)) || 1;
  const frame = [
    [0, Math.max(5, ...runs.map(lastStep))],
    [start - drop - margin, start + rise + margin],
  ];
  const names = ["step", powers ? `${name} above its lowest` : name];
  const chart = new Chart(svg, frame, names, { shape: 0.7, powers });
  for (const [layer, run] of layers(chart, runs)) {
    const points = run.losses.map((loss, i) => [i, Math.max(height(loss), frame[1][0] - margin)]);
    chart.line(layer, points, { class: "path" });
  }
  const cursor = frame[1].map((y) => [at, y]);
  if (at !== null) chart.line(chart.marks, cursor, { class: "cursor" });
}

export function drawFit(svg, { data, feature, optimum }, runs, at) {
  const frame = [0, 1].map((axis) => extent([0, ...data.map((row) => 1.05 * row[axis])]));
  const chart = new Chart(svg, frame, [feature, "y"], { shape: 0.7 });
  const line = ([intercept, slope]) => frame[0].map((x) => [x, intercept + slope * x]);
  chart.dots(chart.ground, data, { class: "dots data" });
  for (const [layer, run] of layers(chart, runs))
    chart.line(layer, line(run.points[entry(run, at)]), { class: "path" });
  chart.line(chart.marks, line(optimum), { class: "best" });
  add(chart.marks, "text", { x: chart.width - 56, y: chart.height - 12 }, "- - least squares");
}
