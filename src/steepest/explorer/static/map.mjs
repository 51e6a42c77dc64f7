// What the pointer and the keys do on the map: move the start, pan and zoom.

const KEY_MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
// What one key press does, as shares of the view.
const KEY_STRIDE = { start: 1 / 50, pan: 1 / 10 };
const CLICK_PIXELS = 4; // A press that moves less than this is a click.

const short = (value) => Number(value.toPrecision(10));

/** A box, as a flat list of low and high ends, moved by a share of each side. */
function panned(box, shares) {
  const side = (axis) => box[2 * axis + 1] - box[2 * axis];
  return box.map((end, i) => short(end + Number(shares[i >> 1].toFixed(3)) * side(i >> 1)));
}

/** A box scaled about a point, or about its middle if that point is out of sight. */
export function zoomed(box, point, factor) {
  const seen = point?.every((value, i) => box[2 * i] <= value && value <= box[2 * i + 1]);
  return box.map((end, i) => {
    const centre = seen ? point[i >> 1] : (box[i] + box[i ^ 1]) / 2;
    return short(centre + (end - centre) * factor);
  });
}

/** `chart()` is the map as drawn, `get(name)` the start or the box, and `set` changes them. */
export function listenToMap(svg, handle, { chart, get, set }) {
  const moveStart = (point) => set("start", point.slice(0, get("start").length));

  const drag = (element, begin) =>
    element.addEventListener("pointerdown", (press) => {
      if (press.button !== 0 || !chart()) return;
      const { move, click, scrolls } = begin(press);
      let moved = false;
      element.setPointerCapture(press.pointerId);
      element.onpointermove = (event) => {
        const shift = [event.clientX - press.clientX, event.clientY - press.clientY];
        moved ||= Math.hypot(shift[0], scrolls ? 0 : shift[1]) > CLICK_PIXELS;
        if (moved) move(event, shift);
      };
      element.onpointerup = () => moved || click?.();
      element.onlostpointercapture = () => (element.onpointermove = element.onpointerup = null);
    });

  drag(handle, () => ({ move: (event) => moveStart(chart().pointAt(event)) }));
  drag(svg, (press) => {
    const [box, { width, height }] = [get("box"), chart()];
    return {
      move: (_, [right, down]) => set("box", panned(box, [-right / width, down / height])),
      click: () => moveStart(chart().pointAt(press)),
      scrolls: press.pointerType === "touch", // A finger that sets off up or down scrolls the page.
    };
  });

  handle.addEventListener("keydown", (event) => {
    const move = KEY_MOVES[event.key];
    if (!move || event.altKey || event.metaKey || !chart()) return;
    event.preventDefault();
    if (event.shiftKey) {
      const shares = move.map((sign) => sign * KEY_STRIDE.pan);
      return set("box", panned(get("box"), shares));
    }
    const stride = ([low, high], axis) => move[axis] * (high - low) * KEY_STRIDE.start;
    const strides = chart().frame.map(stride);
    moveStart(get("start").map((value, axis) => chart().rounded(value + strides[axis], axis)));
  });
}
