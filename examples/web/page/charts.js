// The charts of populations and species.

import { colourOf, counted, find, html, svg, whole } from "./elements.js";

/** @import { Census } from "./types.js" */
/** @typedef {(tick: number, count: number) => string} Place */

const MARGIN = { left: 42, top: 6, bottom: 18 };
const NAMES = ["plant", "forager", "hunter"];

/** @param {[number, number][]} species */
const total = (species) => species.reduce((sum, [, size]) => sum + size, 0);

/** @param {Census} census */
const populations = ({ plants, species }) => [plants, ...species.map(total)];

/** @param {Census[]} censuses */
export function draw(censuses) {
  const counts = censuses.map(populations);
  const legend = NAMES.map((name, line) => html("b", { className: `${name}s` }, counted(counts[counts.length - 1][line], name)));
  find("counts", HTMLElement).replaceChildren(...legend);
  chart("populations", censuses, Math.max(...counts.flat()), (place) =>
    NAMES.map((name, line) => {
      const points = censuses.map(({ tick }, index) => place(tick, counts[index][line])).join(" ");
      return svg("polyline", { points, fill: "none", stroke: `var(--${name}s)`, "stroke-width": 1.75, "stroke-linejoin": "round" });
    }),
  );
  ["forager-species", "hunter-species"].forEach((id, kind) => {
    chart(id, censuses, Math.max(...counts.map((all) => all[1 + kind])), (place) => bands(censuses, kind, place));
  });
}

/**
 * A band for each species, the oldest lowest. It starts and ends in a point, at the censuses beside its life.
 * @param {Census[]} censuses
 * @param {number} kind
 * @param {Place} place
 */
function bands(censuses, kind, place) {
  /** @type {Map<number, [number, number]>} */
  const lives = new Map();
  censuses.forEach(({ species }, index) => {
    for (const [id] of species[kind]) lives.set(id, [lives.get(id)?.[0] ?? index, index]);
  });
  return [...lives].map(([id, [first, last]]) => {
    const life = censuses.slice(Math.max(first - 1, 0), last + 2);
    /** @param {number} end */
    const edge = (end) => life.map(({ tick, species }) => place(tick, total(species[kind].filter(([other]) => other < end))));
    const points = [...edge(id), ...edge(id + 1).reverse()].join(" ");
    return svg("polygon", { points, fill: colourOf(kind, id), stroke: "var(--card)", "stroke-width": 0.4 });
  });
}

/**
 * The least round number that is no less than `value`, and whose half is whole.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 10)));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * Draws the axes, and then the `marks`.
 * @param {string} id
 * @param {Census[]} censuses
 * @param {number} most
 * @param {(place: Place) => Element[]} marks
 */
function chart(id, censuses, most, marks) {
  const sheet = find(id, SVGSVGElement);
  const { width, height } = sheet.getBoundingClientRect();
  const [end, top] = [roundUp(Math.max(censuses[censuses.length - 1].tick, 400)), roundUp(most)];
  /** @param {number} tick */
  const x = (tick) => MARGIN.left + (tick / end) * (width - MARGIN.left);
  /** @param {number} count */
  const y = (count) => MARGIN.top + (1 - count / top) * (height - MARGIN.top - MARGIN.bottom);
  const axes = ["start", "middle", "end"].flatMap((anchor, index) => {
    const [tick, count] = [(index * end) / 2, (index * top) / 2];
    return [
      svg("line", { class: "rule", x1: x(0), x2: x(end), y1: y(count), y2: y(count) }),
      svg("text", { x: x(0) - 6, y: y(count) + 4, "text-anchor": "end" }, whole(count)),
      svg("text", { x: x(tick), y: height - 3, "text-anchor": anchor }, index === 2 ? counted(tick, "tick") : whole(tick)),
    ];
  });
  sheet.replaceChildren(...axes, ...marks((tick, count) => `${x(tick).toFixed(1)},${y(count).toFixed(1)}`));
}
