// The parts of a run's report that depend on its task: an archive, a front, or a dataset's errors.
/* global COLOURS, add, choose, plot, range, section, short */
/* exported showArchive, showConfusion, showFront, showResiduals */

/** From blue for 0 to yellow for 1. */
const heat = (/** @type {number} */ share) => `oklch(${0.4 + 0.5 * share} 0.14 ${270 - 170 * share})`;

/**
 * Calls `draw` with two of some named axes, which the reader can choose if there are more.
 * @param {Element} parent
 * @param {string[]} names
 * @param {(holder: Element, x: number, y: number) => void} draw
 */
function project(parent, names, draw) {
  const [controls, holder] = [add(parent, "div", { class: "controls" }), add(parent, "div")];
  const options = names.map((name, index) => /** @type {[string, string]} */ ([String(index), name]));
  const redraw = () => {
    holder.replaceChildren();
    draw(holder, menus[0].selectedIndex, menus[1].selectedIndex);
  };
  const menus = ["Across", "Upwards"].map((label) => choose(controls, label, options, redraw));
  menus[1].selectedIndex = 1;
  if (names.length < 3) controls.remove();
  redraw();
}

/**
 * Each of the `elites` is its number and its fitness, and then its descriptors unless the archive is a grid with `sides`.
 * @param {{cells: number, filled: number, ranges: Span[], sides: number[] | null, elites: number[][]}} archive
 */
function showArchive({ cells, filled, ranges, sides, elites }) {
  const [low, high] = range(elites.map((elite) => elite[1]));
  const note =
    `${filled} of ${cells} cells are filled${elites.length < filled ? `, and ${elites.length} of them drawn` : ""}, ` +
    `from ${short(low)} (blue) to ${short(high)} (yellow).${ranges.length > 2 ? " The fittest is in front." : ""} ` +
    "Point at an elite for its number.";
  const parent = section("Archive", note);
  /** @type {(elite: number[], axis: number) => Span} */
  const extent = (elite, axis) => {
    const [from, to] = ranges[axis];
    if (!sides) {
      const value = Math.min(Math.max(elite[2 + axis], from), to);
      return [value, value];
    }
    const place = Math.floor(elite[0] / sides.slice(0, axis).reduce((a, b) => a * b, 1)) % sides[axis];
    return [from + ((to - from) * place) / sides[axis], from + ((to - from) * (place + 1)) / sides[axis]];
  };
  // A single descriptor is drawn against the fitness.
  const isLine = ranges.length === 1;
  const names = [...ranges.map((_, axis) => `descriptor ${axis + 1}`), ...(isLine ? ["fitness"] : [])];
  project(parent, names, (holder, x, y) => {
    const frame = { label: "Archive", x: ranges[x], y: ranges[y] ?? [low, high], xName: names[x], yName: names[y], height: 380 };
    const { svg, across, down } = plot(holder, frame);
    /** @type {Map<string, number[]>} */
    const inFront = new Map();
    for (const elite of elites.toSorted((a, b) => a[1] - b[1])) {
      inFront.set(sides ? `${extent(elite, x)} ${isLine || extent(elite, y)}` : String(elite[0]), elite);
    }
    for (const elite of inFront.values()) {
      const [[left, right], [bottom, top]] = [extent(elite, x), isLine ? [elite[1], elite[1]] : extent(elite, y)];
      const [fill, r] = [heat((elite[1] - low) / (high - low || 1)), Math.max(1.5, Math.min(6, 130 / Math.sqrt(cells)))];
      const box = { x: across(left), y: down(top), width: across(right) - across(left), height: down(bottom) - down(top) };
      const mark =
        sides && !isLine
          ? add(svg, "rect", { ...box, fill, "shape-rendering": "crispEdges" })
          : add(svg, "circle", { cx: across((left + right) / 2), cy: down(top), r, fill });
      add(mark, "title", {}, `elite ${elite[0]}: ${short(elite[1])}`);
    }
  });
}

/** @param {number[][]} front Each elite's objectives, by its number. */
function showFront(front) {
  const note = `No other member is better than one of these ${front.length} in every objective. Point at an elite for its number.`;
  const names = front[0].map((_, index) => (index ? `objective ${index + 1}` : "fitness"));
  project(section("Front", note), names, (holder, x, y) => {
    const [xs, ys] = [x, y].map((axis) => range(front.map((point) => point[axis])));
    const { svg, across, down } = plot(holder, { label: "Front", x: xs, y: ys, xName: names[x], yName: names[y] });
    front.forEach((point, number) => {
      const dot = add(svg, "circle", { cx: across(point[x]), cy: down(point[y]), r: 3.5, fill: COLOURS[0], "fill-opacity": 0.8 });
      add(dot, "title", {}, `elite ${number}: ${point.map(short).join(", ")}`);
    });
  });
}

/**
 * Each of the `counts` is a class, the one that was given for it, and how often.
 * @param {{classes: string[], counts: number[][], samples: number, accuracy: number}} confusion
 */
function showConfusion({ classes, counts, samples, accuracy }) {
  const lead = `The champion gives the right class to ${short(100 * accuracy)}% of ${samples} samples that it has not met.`;
  const isSmall = classes.length <= 12;
  const parent = section("Errors", `${lead} ${isSmall ? "A row is a true class, and a column what it gave." : "These mistakes are the most frequent."}`);
  const table = add(add(parent, "div", { class: "scroll" }), "table", { class: "counts" });
  const header = add(table, "tr");
  (isSmall ? ["", ...classes] : ["true class", "given", "samples"]).forEach((name) => add(header, "th", { scope: "col" }, name));
  if (!isSmall) {
    for (const [right, given, count] of counts.filter(([a, b]) => a !== b).sort((a, b) => b[2] - a[2]).slice(0, 30)) {
      const row = add(table, "tr");
      [classes[right], classes[given], count].forEach((text) => add(row, "td", {}, text));
    }
    return;
  }
  classes.forEach((name, right) => {
    const [row, own] = [add(table, "tr"), counts.filter((entry) => entry[0] === right)];
    const total = own.reduce((sum, entry) => sum + entry[2], 0) || 1;
    add(row, "th", { scope: "row" }, name);
    classes.forEach((_, given) => {
      const count = own.find((entry) => entry[1] === given)?.[2] ?? 0;
      const tint = `color-mix(in srgb, ${COLOURS[right === given ? 0 : 1]} ${count && 15 + (50 * count) / total}%, transparent)`;
      add(row, "td", { style: `background: ${tint}` }, count);
    });
  });
}

/**
 * Each of the `points` is a target and its prediction.
 * @param {{target: string, points: (number | null)[][], samples: number, rms: number | null}} residuals
 */
function showResiduals({ target, points, samples, rms }) {
  const note = `The root mean square error is ${short(rms)} over ${samples} values that the champion has not met. On the line it is right.`;
  const span = range(points.flat());
  const frame = { label: "Errors", x: span, y: span, xName: target, yName: "prediction" };
  const { svg, across, down } = plot(section("Errors", note), frame);
  add(svg, "path", { d: `M${across(span[0])} ${down(span[0])}L${across(span[1])} ${down(span[1])}`, stroke: "var(--faint)" });
  for (const [right, given] of points) {
    if (right === null || given === null) continue;
    add(svg, "circle", { cx: across(right), cy: down(given), r: 2.5, fill: COLOURS[0], "fill-opacity": 0.5 });
  }
}
