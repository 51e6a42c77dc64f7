"""How long the explorer takes to redraw after a move of a slider, in real Chromium."""

import statistics
import subprocess
import sys
from urllib.parse import urlencode

from steepest.descent.rules import METHODS
from steepest.functions.surfaces import SURFACES
from tests.chromium import chromium, is_installed, settle

from .table import row

# Each move is timed from its input event to the end of the frame that paints the answer.
MOVES = """
const [selector, span, count, done] = arguments;
const slider = document.querySelector(selector);
const middle = slider.valueAsNumber;
const answered = () => new Promise((resolve) => {
  new MutationObserver((_, observer) => {
    if (document.body.ariaBusy === "false") resolve(observer.disconnect());
  }).observe(document.body, { attributes: true });
});
const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
(async () => {
  const times = [];
  for (let move = 0; move < count; move++) {
    slider.value = middle + span * ((move + 0.5) / count - 2 / 3);
    const began = performance.now();
    slider.dispatchEvent(new Event("input"));
    await answered();
    await painted();
    times.push(performance.now() - began);
  }
  done(times);
})();
"""


def run(quick: bool = False) -> list[dict]:
    if not is_installed():
        return [row("a slider move", "no Chromium on PATH")]
    surfaces = [{"f": surface.formula} for surface in SURFACES.values()]
    racing = [view | {"rules": ",".join(METHODS)} for view in surfaces]
    rate = ("li:not([hidden]) .rate", 1.5)  # In powers of ten: from too slow to diverging.
    cases = {
        "a rate, on the named surfaces": (surfaces, rate),
        "a rate, with all 7 rules racing": (racing, rate),
        "the momentum, with all 7 rules racing": (racing, ("#momentum", 0.3)),
        "the most steps, with all 7 rules racing": (racing, ("#steps", 120)),
        "a rate, with three variants fitting a line": ([{"view": "line"}], rate),
    }
    code = "from steepest.cli.app import main; main()"
    command = [sys.executable, "-c", code, "explore", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            address = server.stdout.readline().decode().strip()
            with chromium() as browser:
                return [
                    measure(browser, address, name, views, slider, 3 if quick else 12)
                    for name, (views, slider) in cases.items()
                ]
        finally:
            server.terminate()


def measure(browser, address, name, views, slider, moves):
    times = []
    for view in views:
        browser.get(f"{address}?{urlencode(view)}")
        settle(browser)
        times += browser.execute_async_script(MOVES, *slider, moves)
        if error := browser.find_element("id", "error").text:
            raise RuntimeError(error)
    ours = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
    return row(f"a slider move: {name}", ours)
