// A creature's brain at work: its senses, hidden units and actions, and the signals between them.

import { colourOfSign, find, svg } from "./elements.js";

/** @import { Portrait, Tensor } from "./types.js" */

/** The room for the labels on each side. */
const [LEFT, RIGHT] = [146, 90];

/** @param {Portrait} portrait */
export function draw({ kind, senses, layers, own }) {
  const sheet = find("brain", SVGSVGElement);
  const { width, height } = sheet.getBoundingClientRect();
  const sights = [kind === 0 ? "plant" : "forager", "hunter"];
  const names = [...sights.flatMap((what) => [`${what} ahead`, `${what} at right`, `${what} is near`]), "energy"];
  const weights = own?.tensors.filter(({ name }) => /\.weight(_ih)?$/.test(name)) ?? [];
  // Until it has thought, its units are blank.
  const columns = [senses, ...weights.map(({ shape }, index) => layers[index] ?? Array(weights[index + 1]?.shape[1] ?? shape[0]).fill(0))];
  /**
   * @param {number} column
   * @param {number} row
   */
  const place = (column, row) => [LEFT + (column * (width - LEFT - RIGHT)) / 2, (height * (row + 0.5)) / columns[column].length];

  const signals = weights.flatMap((weight, column) =>
    columns[column + 1].flatMap((_, to) =>
      columns[column].map((value, from) => {
        const signal = value * weightOf(weight, columns[column + 1].length, to, from);
        const [[x1, y1], [x2, y2]] = [place(column, from), place(column + 1, to)];
        const strength = Math.min(Math.abs(signal), 1);
        return svg("line", { x1, y1, x2, y2, stroke: colourOfSign(signal), "stroke-width": 0.5 + 1.5 * strength, opacity: 0.06 + 0.8 * strength });
      }),
    ),
  );
  const units = columns.flatMap((values, column) =>
    values.flatMap((value, row) => {
      const [cx, cy] = place(column, row);
      const fill = `color-mix(in srgb, ${colourOfSign(value)} ${Math.round(100 * Math.min(Math.abs(value), 1))}%, var(--card))`;
      const unit = svg("circle", { cx, cy, r: 7, fill, stroke: "var(--quiet)" });
      const number = value.toFixed(1).replace(/^-0\.0$/, "0.0").replace("-", "−");
      if (column === 1) return [unit];
      const action = row === 0 ? ["turn", number] : ["speed", `${Math.round(50 + 50 * value)}%`];
      if (column === 2) return [unit, svg("text", { x: cx + 12, y: cy + 4 }, layers.length > 0 ? action.join(" ") : action[0])];
      return [unit, svg("text", { x: 0, y: cy + 4 }, names[row]), svg("text", { x: cx - 12, y: cy + 4, "text-anchor": "end" }, number)];
    }),
  );
  sheet.replaceChildren(...signals, ...units);
}

/**
 * A GRU has three blocks of rows. The last gives the new values of its units, and the others only gate them.
 * @param {Tensor} weight
 * @param {number} units
 * @param {number} to
 * @param {number} from
 */
function weightOf({ shape: [rows, columns], values }, units, to, from) {
  return values[(rows - units + to) * columns + from];
}
