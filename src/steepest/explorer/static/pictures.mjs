// Draws the server's answers. `at` is the step shown, or null for whole runs.

import { Chart, add, numberText } from "./chart.mjs";

const MOST_DOTS = 60;
// Lengths are shares of the map's width; the head and the room for its name are pixels.
const ARROW = { longest: 0.1, shortest: 0.04, head: 8, name: 14 };
// A label per contour fits a map this wide. A narrower one shows every second label.
const ROOMY_PIXELS = 440;
const STAR = "M0-11 3-3 11-3 5 2 7 10 0 5-7 10-5 2-11-3-3-3Z";

const entry = (run, at) => Math.min(at ?? Infinity, run.points.length - 1);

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
    const transform = `translate(${chart.toScreen(ground.optimum)})`;
    add(chart.ground, "path", { d: STAR, transform, class: "optimum" });
  }
  // The handle outlives each redraw, so that it keeps the focus and a finger's hold.
  chart.handle = add(chart.axes, "g", { id: "start", tabindex: 0, role: "img" });
  chart.handle.setAttribute("aria-label", "The start. Drag it, or move it with the arrow keys.");
  add(chart.handle, "circle", { r: 22, class: "reach" });
  add(chart.handle, "circle", { r: 7, class: "dot" });
  return chart;
}

export function drawRuns(chart, runs, at) {
  chart.marks.replaceChildren();
  const traces = runs.map((run) => trace(chart, run));
  runs.forEach((run, i) => {
    const walked = traces[i].slice(0, entry(run, at) + 1);
    const stroke = run.colour;
    if (at !== null) chart.line(chart.marks, traces[i], { stroke, class: "path ahead" });
    chart.line(chart.marks, walked, { stroke, class: "path", "data-run": run.name });
    chart.dots(chart.marks, walked.slice(0, MOST_DOTS), { stroke });
  });
  runs.forEach((run, i) => {
    const head = traces[i][entry(run, at)];
    if (head) chart.dot(chart.marks, head, 6, { fill: run.colour, class: "head" });
  });
  // Whole runs share their start, so one arrow there serves them all.
  runs.slice(0, at ? runs.length : 1).forEach((run, i) => {
    const now = entry(run, at ?? 0);
    if (traces[i][now])
      drawGradient(chart, traces[i][now], run.gradients[now], run.gradients[0], i === 0);
  });
  chart.handle.setAttribute("transform", `translate(${chart.toScreen(traces[0][0])})`);
  chart.handle.setAttribute("visibility", chart.holds(traces[0][0]) ? "visible" : "hidden");
}

/** A run in the coordinates of the map. A diverged one is followed only until it leaves. */
function trace(chart, run) {
  const points = run.points.map((point, i) =>
    point.length > 1 ? point : [point[0], run.losses[i]],
  );
  const best = run.losses.indexOf(Math.min(...run.losses));
  const gone = points.findIndex((point, i) => i > best && !chart.holds(point));
  return run.status === "diverged" && gone > 0 ? points.slice(0, gone + 1) : points;
}

function drawGradient(chart, point, gradient, first, named) {
  const [[left, right], [bottom, top]] = chart.frame;
  const [x, y] = chart.toScreen(point);
  const across = chart.width / (right - left);
  const up = chart.height / (top - bottom);
  if (gradient.includes(null) || !Math.hypot(...gradient)) return;
  const turned = (angle) => `translate(${x} ${y}) rotate(${(-angle * 180) / Math.PI})`;
  if (gradient.length === 1) {
    const transform = turned(Math.atan2(gradient[0] * up, across));
    add(chart.marks, "path", {
      d: `M${-ARROW.longest * chart.width} 0h${2 * ARROW.longest * chart.width}`,
      transform,
      class: "tangent",
    });
  }
  // The arrow shrinks with the slope, but not out of sight.
  const share = Math.min(1, Math.hypot(...gradient) / Math.hypot(...first));
  const length = chart.width * (ARROW.shortest + (ARROW.longest - ARROW.shortest) * share);
  const angle = Math.atan2((gradient[1] ?? 0) * up, gradient[0] * across);
  const d = `M0 0H${length}m${-ARROW.head} -5l${ARROW.head} 5l${-ARROW.head} 5`;
  add(chart.marks, "path", { d, transform: turned(angle), class: "arrow" });
  const within = (value, size) => Math.min(Math.max(value, ARROW.name), size - ARROW.name);
  const reach = length + ARROW.name;
  const spot = {
    x: within(x + reach * Math.cos(angle), chart.width),
    y: within(y - reach * Math.sin(angle), chart.height),
  };
  if (named && chart.holds(point)) add(chart.marks, "text", { ...spot, class: "symbol" }, "∇f");
}

export function drawLosses(svg, runs, at, name) {
  // A run that blew up leaves by the top, so that it does not flatten the others.
  const orderly = runs.filter((run) => run.status !== "diverged");
  const values = (orderly.length ? orderly : runs).flatMap((run) => run.losses);
  const sized = values.filter((value) => value !== 0);
  const powers = Math.min(...sized) > 0 && Math.max(...sized) > 30 * Math.min(...sized);
  const height = (value) => (powers ? Math.log10(Math.max(value, Number.MIN_VALUE)) : value);
  const heights = (powers ? sized : values).map(height);
  const [low, high] = [Math.min(...heights), Math.max(...heights)];
  const margin = Math.max(0.05 * (high - low), 1e-6 * Math.abs(low)) || 1;
  const steps = Math.max(5, ...runs.map((run) => run.losses.length - 1));
  const frame = [
    [0, steps],
    [low - margin, high + margin],
  ];
  const chart = new Chart(svg, frame, ["step", name], { shape: 0.62, powers });
  for (const run of runs) {
    chart.line(
      chart.marks,
      run.losses.map((loss, i) => [i, height(loss)]),
      { stroke: run.colour, class: "path" },
    );
  }
  if (at !== null)
    chart.line(
      chart.marks,
      frame[1].map((y) => [at, y]),
      { class: "cursor" },
    );
}

export function drawFit(svg, data, runs, at) {
  const frame = [0, 1].map((axis) => [0, 1.05 * Math.max(...data.map((row) => row[axis]))]);
  const chart = new Chart(svg, frame, ["x", "y"], { shape: 0.62 });
  chart.dots(chart.ground, data, { class: "dots data" });
  for (const run of runs) {
    const [intercept, slope] = run.points[entry(run, at)];
    chart.line(
      chart.marks,
      frame[0].map((x) => [x, intercept + slope * x]),
      { stroke: run.colour, class: "path" },
    );
  }
}

export function listOutcomes(list, runs, at, names, lossName) {
  const piece = (tag, className, textContent) =>
    Object.assign(document.createElement(tag), { className, textContent });
  list.replaceChildren(
    ...runs.map((run) => {
      const now = entry(run, at);
      const point = run.points[now].map(
        (value, i) => `${names[i].split(" ")[0]} = ${numberText(value)}`,
      );
      const slope = `∇f = (${run.gradients[now].map((value) => numberText(value, 3)).join(", ")})`;
      const extra = run.rows ? `${run.rows[now].toLocaleString("en")} rows read` : slope;
      const item = piece("li", run.status, "");
      item.style.borderColor = run.colour;
      item.append(
        piece("strong", "", run.title),
        piece("span", "ending", run.ending),
        piece("span", "reading", point.join(", ")),
        piece("span", "reading", `${lossName} = ${numberText(run.losses[now])}, ${extra}`),
      );
      return item;
    }),
  );
}
