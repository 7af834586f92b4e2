// Three small charts of the last quarter of an hour: rate, errors and latency.

import { h, svg } from "./dom.js";
import { clock, count, duration, number } from "./format.js";

/** @typedef {{time: number, calls: number, errors: number, total_ms: number, longest_ms: number}} Step */
/** @typedef {{step_seconds: number, steps: Step[]}} Chart */

const HEIGHT = 40;
// The quiet minutes before the first call are left out, down to this many in all.
const FEWEST_MINUTES = 3;
// So that one call beside thousands still shows.
const LOWEST_BAR = 1.5;

/** @param {Chart} chart */
export function charts({ step_seconds: seconds, steps: all }) {
  const perMinute = 60 / seconds;
  const first = all.findIndex((step) => step.calls > 0);
  const minutes = Math.ceil((all.length - Math.max(first, 0)) / perMinute);
  const steps = all.slice(-Math.max(minutes, FEWEST_MINUTES) * perMinute);
  /** @param {(step: Step) => number} of @param {Step[]} among */
  const sum = (of, among = steps) => among.reduce((total, step) => total + of(step), 0);
  const calls = sum((step) => step.calls);
  const errors = sum((step) => step.errors);
  const lastMinute = sum((step) => step.calls, steps.slice(-perMinute));
  const longest = Math.max(...steps.map((step) => step.longest_ms));
  const span = `${steps.length / perMinute} min`;
  return [
    figure("Rate", `${number(lastMinute)}/min`, `${count(calls, "call")} in ${span}`, steps, (step) => [
      step.calls,
      count(step.calls, "call"),
    ]),
    figure(
      "Errors",
      number(errors),
      `${number((100 * errors) / (calls || 1), 1)}% of calls`,
      steps,
      (step) => [step.errors, count(step.errors, "error")],
    ),
    figure(
      "Latency",
      calls ? duration(sum((step) => step.total_ms) / calls) : "–",
      calls ? `mean; longest ${duration(longest)}` : "mean",
      steps,
      (step) => {
        const mean = step.total_ms / (step.calls || 1);
        return [mean, `mean ${duration(mean)}, longest ${duration(step.longest_ms)}`];
      },
    ),
  ];
}

/**
 * @param {string} title @param {string} headline @param {string} note @param {Step[]} steps
 * @param {(step: Step) => [number, string]} measure A step's value, and that in words.
 */
function figure(title, headline, note, steps, measure) {
  const most = Math.max(...steps.map((step) => measure(step)[0]));
  const bars = steps.map((step, x) => {
    const [value, words] = measure(step);
    const height = Math.max((HEIGHT * value) / most, LOWEST_BAR);
    const box = { "data-key": step.time, x, y: HEIGHT - height, width: 0.8, height };
    return value > 0 && svg("rect", box, svg("title", {}, `${clock(step.time)}: ${words}`));
  });
  const frame = { viewBox: `0 0 ${steps.length} ${HEIGHT}`, preserveAspectRatio: "none" };
  return h(
    "figure",
    { class: `card ${title.toLowerCase()}`, "aria-label": title },
    h("figcaption", {}, h("span", {}, title), h("strong", {}, headline), h("span", { class: "muted" }, note)),
    svg("svg", { ...frame, "aria-hidden": "true" }, bars),
  );
}
