// A card for each run: its rate, and beside that how it ended or where it stands.

import { numberText } from "./chart.mjs";
import { drawMagnifiedStep, entry, lastStep } from "./pictures.mjs";

const RATE_POWERS = [-5, 1.5];

const unbroken = (text) => text.replaceAll(" ", "\u00a0");
const sliderRate = (slider) => Number((10 ** slider.value).toPrecision(2));

export class Card {
  /** `onRate(text, typed)` and `onName()` report what the user does. */
  constructor(list, { name, title, colour }, onRate, onName) {
    this.item = document.getElementById("card").content.firstElementChild.cloneNode(true);
    list.append(this.item);
    this.name = name;
    this.item.id = `run-${name}`;
    this.item.style.borderColor = this.item.style.accentColor = colour;
    this.part("name").textContent = title;
    this.part("name").onclick = onName;
    this.part("rate").ariaLabel = `${title}: learning rate, on a logarithmic scale`;
    this.part("rate").oninput = ({ target }) => onRate(sliderRate(target), false);
    this.part("rate-text").ariaLabel = `${title}: learning rate`;
    this.part("rate-text").oninput = ({ target }) => onRate(target.value, true);
  }

  part(name) {
    return this.item.querySelector(`.${name}`);
  }

  /** `text` is the rate that was asked for, if any, and `run` has the one that was used. */
  showRate(text, run) {
    const [box, slider] = [this.part("rate-text"), this.part("rate")];
    slider.hidden = this.part("rate-label").hidden = !run.rate;
    if (!run.rate) return;
    box.placeholder = run.rate;
    setValue(box, text ?? run.rate);
    const rate = Number(text) > 0 && Number(text) < Infinity ? Number(text) : run.rate;
    if (slider.min && sliderRate(slider) === rate) return;
    // The slider stretches to reach a function whose rates are out of the ordinary.
    const power = Math.log10(rate);
    slider.min = power < RATE_POWERS[0] ? Math.floor(power) - 2 : RATE_POWERS[0];
    slider.max = power > RATE_POWERS[1] ? Math.ceil(power) + 2 : RATE_POWERS[1];
    slider.value = power;
  }

  showRun(run, at, axes, lossName) {
    const now = entry(run, at);
    const ended = now === lastStep(run);
    const names = axes.map((axis) => axis.split(" ")[0]);
    const point = run.points[now].map((value, i) => unbroken(`${names[i]} = ${numberText(value)}`));
    const slope = `∇f = (${run.gradients[now].map((value) => numberText(value, 3)).join(", ")})`;
    const extra = run.rows ? `rows read: ${run.rows[now].toLocaleString("en")}` : slope;
    const loss = `${lossName} = ${numberText(run.losses[now])}`;
    this.item.className = ended ? run.status : "";
    this.part("ending").textContent = ended ? run.ending : `Step ${now} of ${lastStep(run)}`;
    this.part("detail").textContent = ended ? run.detail : "";
    this.part("reading").textContent = `${point.join(", ")}\n${loss}, ${unbroken(extra)}`;
    this.part("parts").toggleAttribute("hidden", ended);
    if (!ended) drawMagnifiedStep(this.part("parts"), run, now);
  }
}

/** Writing even the same text to a box would move its caret. */
export function setValue(input, value) {
  if (input.value !== String(value)) input.value = value;
}
