// The page of a series of checkpoints: its events, a heat map of the layers' moves, and their curves.
/* global COLOURS, add, choose, plot, range, saveButton, section, short */

/**
 * @typedef {{layer: string, from_first: (number | null)[], from_previous: (number | null)[]}} Trajectory
 * @typedef {{kind: string, step: number, layer?: string}} Happening
 * @typedef {{steps: number[], models: string[], total: Trajectory, layers: Trajectory[], events: Happening[], notes: string[]}} Series
 */
const { series, sentences } = /** @type {{series: Series, sentences: string[]}} */ (/** @type {unknown} */ ("DATA"));
const [MOVE, JUMP, BROKEN] = [COLOURS[0], COLOURS[1], COLOURS[4]];
/** The most layers that are drawn, and the events that are listed before the rest is folded away. */
const [MOST_LAYERS, LISTED] = [400, 12];
const layers = series.layers.slice(0, MOST_LAYERS);

function showEvents() {
  const part = section("Events", sentences.length ? "" : "No layer freezes or jumps, and every value stays finite.");
  const list = (/** @type {Element} */ parent, /** @type {string[]} */ lines) => {
    const items = add(parent, "ul");
    lines.forEach((line) => add(items, "li", {}, `${line}.`));
  };
  list(part, [...sentences.slice(0, LISTED), ...series.notes]);
  if (sentences.length <= LISTED) return;
  const rest = add(part, "details");
  add(rest, "summary", {}, `${sentences.length - LISTED} more`);
  list(rest, sentences.slice(LISTED));
}

function showMoves() {
  const some = layers.length < series.layers.length ? ` These are the first ${layers.length} layers.` : "";
  const part = section(
    "Moves between checkpoints",
    `A stronger blue is a larger share of the layer's largest move. Orange is a jump, red the first NaN, and blank no change.${some}`,
  );
  const holder = add(part, "div");
  const [width, line, moves] = [part.clientWidth, 18, series.steps.length - 1];
  const margin = Math.min(width / 2, 14 + 6.8 * Math.max(...layers.map(({ layer }) => layer.length)));
  const [cell, height] = [(width - margin) / moves, line * layers.length];
  const svg = add(holder, "svg", { viewBox: `0 0 ${width} ${height + 24}`, role: "img", "aria-label": "Moves between checkpoints" });
  const jumps = new Set(series.events.filter(({ kind }) => kind === "jump").map(({ step, layer }) => `${step} ${layer}`));
  layers.forEach(({ layer, from_previous: sizes }, row) => {
    const room = Math.floor(margin / 6.8) - 1;
    add(svg, "text", { x: 0, y: line * row + 13 }, layer.length > room ? `…${layer.slice(1 - room)}` : layer);
    const peak = range(sizes)[1];
    sizes.slice(1).forEach((size, column) => {
      if (size === 0) return;
      const step = series.steps[column + 1];
      const fill = size === null ? "var(--rule)" : jumps.has(`${step} ${layer}`) ? JUMP : MOVE;
      const place = { x: margin + cell * column, y: line * row, width: cell - (cell > 6 ? 1 : 0), height: line - 1 };
      const box = add(svg, "rect", { ...place, fill, opacity: size === null ? 1 : 0.12 + (0.88 * size) / peak });
      add(box, "title", {}, `${layer}, up to step ${step}: ${size === null ? "no distance" : short(size)}`);
    });
  });
  for (const { step } of series.events.filter(({ kind }) => kind === "non_finite")) {
    add(svg, "path", { d: `M${margin + cell * series.steps.indexOf(step) - 1} 0V${height}`, stroke: BROKEN, "stroke-width": 2 });
  }
  add(svg, "text", { x: margin, y: height + 16 }, `step ${series.steps[0]}`);
  add(svg, "text", { x: width, y: height + 16, "text-anchor": "end" }, series.steps[moves]);
  saveButton(add(part, "div", { class: "controls" }), holder);
}

function showCurves() {
  const part = section("Distances", "The relative L2 distance of each layer in grey, and of the chosen one in blue.");
  const [controls, holder] = [add(part, "div", { class: "controls" }), add(part, "div")];
  const all = [series.total, ...layers];
  const draw = () => {
    const key = from.value === "from_first" ? "from_first" : "from_previous";
    holder.replaceChildren();
    const width = holder.clientWidth;
    const y = range([0, ...all.flatMap((own) => own[key])]);
    const { svg, across, down } = plot(holder, { label: "Distances", x: range(series.steps), y, xName: "step", yName: "relative L2", width });
    for (const [place, own] of [...all, all[Number(chosen.value)]].entries()) {
      const isChosen = place === all.length;
      const known = own[key].map((size, index) => (size === null || (index === 0 && key === "from_previous") ? null : size));
      const point = (/** @type {number | null} */ size, /** @type {number} */ index) =>
        size === null ? "" : `${(known[index - 1] ?? null) === null ? "M" : "L"}${across(series.steps[index])} ${down(size)}`;
      const style = isChosen ? { stroke: MOVE, "stroke-width": 2.5, opacity: 1 } : { stroke: "var(--faint)", "stroke-width": 1, opacity: 0.4 };
      add(add(svg, "path", { d: known.map(point).join(""), fill: "none", ...style }), "title", {}, own.layer);
    }
  };
  const from = choose(controls, "From", [["from_first", "the first checkpoint"], ["from_previous", "the checkpoint before"]], draw);
  const chosen = choose(controls, "Layer", all.map(({ layer }, place) => [String(place), layer]), draw);
  saveButton(controls, holder);
  draw();
}

document.querySelector("h1")?.append(`${series.steps.length} checkpoints, from step ${series.steps[0]} to ${series.steps.at(-1)}`);
document.querySelector("#summary")?.append(`${series.models[0]} to ${series.models.at(-1)}`);
showEvents();
showMoves();
showCurves();
