// The page of a study: curves with bands, each run's last result, and a table with intervals.
/* global COLOURS, add, choose, plot, range, saveButton, section, short */

/**
 * @typedef {{value: number, interval: Span | null}} Estimate
 * @typedef {{summary: {measure: string, runs: number, median: Estimate, mean: Estimate}, values: number[]}} Results
 * @typedef {{name: string, summaries: Results[], curves: Record<string, Record<string, number[][]>>}} Variant
 * @typedef {{factors: string[], seeds: number, variants: Variant[], failures: string[], isInterrupted: boolean}} Study
 */
const study = /** @type {Study} */ (/** @type {unknown} */ ("DATA"));

/** @type {Record<string, string>} */
const WORDS = {
  champion: "champion's score",
  contender: "contender's score",
  best: "best member's fitness",
  mean: "mean fitness",
  diversity: "diversity",
  score: "last score",
  accuracy: "accuracy",
  qd_score: "QD-score",
  coverage: "coverage",
};
const AXES = ["evaluations", "steps", "seconds", "generations"];
const DASHES = ["none", "7 4", "2 3"];
/** The pixels of a line of the legend, and about those of a character. */
const [LINE, CHARACTER] = [18, 6.8];

const colourOf = (/** @type {Variant} */ variant) => COLOURS[study.variants.indexOf(variant) % COLOURS.length];
const dashesOf = (/** @type {Variant} */ variant) =>
  DASHES[Math.floor(study.variants.indexOf(variant) / COLOURS.length) % DASHES.length];
const shown = new Set(study.variants);
/** @type {(() => void)[]} */
const drawings = [];
const redraw = () => drawings.forEach((draw) => draw());

/** @type {(name: string, width: number) => string} */
const fitted = (name, width) => (name.length * CHARACTER > width ? `${name.slice(0, width / CHARACTER - 1)}…` : name);

/** @type {(has: (variant: Variant, name: string) => unknown, names: string[]) => [string, string][]} */
const available = (has, names) =>
  names.filter((name) => study.variants.some((variant) => has(variant, name))).map((name) => [name, WORDS[name] ?? name]);

/** @type {(variant: Variant, measure: string) => Results | undefined} */
const resultsOf = (variant, measure) => variant.summaries.find(({ summary }) => summary.measure === measure);

function showVariants() {
  const controls = add(document.querySelector("main") ?? document.body, "div", { class: "controls" });
  for (const variant of study.variants) {
    const label = add(controls, "label");
    const box = add(label, "input", { type: "checkbox", checked: "", style: `accent-color: ${colourOf(variant)}` });
    label.append(` ${variant.name}`);
    box.onchange = () => {
      if (!shown.delete(variant)) shown.add(variant);
      redraw();
    };
  }
}

/**
 * @param {Element} holder
 * @param {string} metric
 * @param {string} axis
 */
function drawCurves(holder, metric, axis) {
  const variants = study.variants.filter((variant) => shown.has(variant) && variant.curves[metric]?.[axis]);
  const [rows, width] = [variants.flatMap((variant) => variant.curves[metric][axis]), holder.clientWidth];
  if (!rows.length) return;
  let [x, y] = [0, 12];
  const legend = variants.map((variant) => {
    const name = fitted(variant.name, width - 30);
    const length = 44 + CHARACTER * name.length;
    if (x > 0 && x + length > width) [x, y] = [0, y + LINE];
    x += length;
    return { name, x: x - length, y };
  });
  const { svg, across, down } = plot(holder, {
    label: `${WORDS[metric]} against ${axis}`,
    x: [0, range(rows.map((row) => row[0]))[1]],
    y: range(rows.flatMap((row) => row.slice(1))),
    xName: axis,
    yName: WORDS[metric],
    width,
    height: Math.min(420, 0.85 * width),
    top: y + 8,
  });
  /** @type {(variant: Variant, column: number) => string[]} */
  const points = (variant, column) => variant.curves[metric][axis].map((row) => `${across(row[0])} ${down(row[column])}`);
  for (const variant of variants) {
    const d = `M${[...points(variant, 1), ...points(variant, 3).reverse()].join("L")}Z`;
    add(svg, "path", { d, fill: colourOf(variant), "fill-opacity": 0.18 });
  }
  variants.forEach((variant, index) => {
    const pen = { fill: "none", stroke: colourOf(variant), "stroke-width": 2, "stroke-linecap": "round", "stroke-dasharray": dashesOf(variant) };
    add(add(svg, "path", { d: `M${points(variant, 2).join("L")}h0`, ...pen }), "title", {}, variant.name);
    add(svg, "path", { d: `M${legend[index].x + 1} ${legend[index].y - 4}h20`, ...pen });
    add(svg, "text", { x: legend[index].x + 27, y: legend[index].y }, legend[index].name);
  });
}

function showCurves() {
  const parent = section("Progress", "A line is the median of a variant's runs, and its band holds the middle half of them.");
  const [controls, holder] = [add(parent, "div", { class: "controls" }), add(parent, "div")];
  const metric = choose(controls, "Show", available((variant, name) => variant.curves[name], Object.keys(WORDS)), redraw);
  const axis = choose(controls, "against", available((variant, name) => variant.curves.best?.[name], AXES), redraw);
  saveButton(controls, holder);
  drawings.push(() => {
    holder.replaceChildren();
    drawCurves(holder, metric.value, axis.value);
  });
}

/**
 * @param {Element} holder
 * @param {string} measure
 * @param {{variant: Variant, results: Results}[]} rows
 */
function drawResults(holder, measure, rows) {
  const [width, [low, high]] = [holder.clientWidth, range(rows.flatMap(({ results }) => results.values))];
  const margin = (high - low) / 30;
  const { svg, across, down } = plot(holder, {
    label: `${WORDS[measure]} of each run`,
    x: [low - margin, high + margin],
    y: [-rows.length, 0],
    xName: WORDS[measure],
    yName: "",
    width,
    height: 52 + 46 * rows.length,
  });
  rows.forEach(({ variant, results: { summary, values } }, index) => {
    const [y, fill] = [down(-index - 0.68), colourOf(variant)];
    const [from, to] = summary.median.interval ?? [summary.median.value, summary.median.value];
    add(svg, "text", { x: 24, y: down(-index - 0.3), style: "fill: var(--ink)" }, fitted(variant.name, width - 44));
    add(svg, "rect", { x: across(from), y: y - 8, width: across(to) - across(from), height: 16, fill, "fill-opacity": 0.2 });
    for (const value of values) {
      add(add(svg, "circle", { cx: across(value), cy: y, r: 3.5, fill, "fill-opacity": 0.75 }), "title", {}, short(value));
    }
    add(svg, "path", { d: `M${across(summary.median.value)} ${y - 10}v20`, stroke: "var(--ink)", "stroke-width": 2 });
  });
}

/**
 * @param {Element} holder
 * @param {{variant: Variant, results: Results}[]} rows
 */
function drawTable(holder, rows) {
  const table = add(holder, "table");
  const header = add(table, "tr");
  ["Variant", "Runs", "Median", "Mean"].forEach((name) => add(header, "th", { scope: "col" }, name));
  for (const { variant, results } of rows) {
    const row = add(table, "tr");
    [variant.name, results.summary.runs].forEach((text) => add(row, "td", {}, text));
    for (const { value, interval } of [results.summary.median, results.summary.mean]) {
      add(add(row, "td", {}, short(value)), "span", {}, interval?.map(short).join(" to ") ?? "");
    }
  }
}

function showResults() {
  const note = "A dot is a run, and a bar the median. The shaded range, and those in the table, are 95% bootstrap intervals.";
  const parent = section("Results", note);
  const [controls, holder] = [add(parent, "div", { class: "controls" }), add(parent, "div")];
  const scroll = add(parent, "div", { class: "scroll" });
  const measure = choose(controls, "Show", available(resultsOf, Object.keys(WORDS)), redraw);
  saveButton(controls, holder);
  drawings.push(() => {
    [holder, scroll].forEach((element) => element.replaceChildren());
    const rows = study.variants.flatMap((variant) => {
      const results = resultsOf(variant, measure.value);
      return results && shown.has(variant) ? [{ variant, results }] : [];
    });
    if (rows.length) drawResults(holder, measure.value, rows);
    drawTable(scroll, rows);
  });
}

function showStudy() {
  const finished = study.variants.reduce((sum, variant) => sum + (resultsOf(variant, "score")?.summary.runs ?? 0), 0);
  const factors = study.factors.filter((factor) => factor !== "variant").join(", ");
  const texts = {
    h1: factors ? `A study of ${factors}` : "A study",
    "#summary":
      `Variants: ${study.variants.length}. Seeds: ${study.seeds}. ${finished} of ${study.variants.length * study.seeds} runs have finished.` +
      (study.failures.length ? ` ${study.failures.length} failed.` : "") +
      (study.isInterrupted ? " It was interrupted, and can be resumed." : ""),
  };
  Object.entries(texts).forEach(([selector, text]) => document.querySelector(selector)?.append(text));
  if (finished) {
    if (study.variants.length > 1) showVariants();
    showCurves();
    showResults();
  }
  if (study.failures.length) {
    const list = add(section("Failed runs", "They are in no curve and no table. Resuming the study tries them again."), "ul");
    study.failures.forEach((failure) => add(list, "li", {}, failure));
  }
  addEventListener("resize", redraw);
  redraw();
}

showStudy();
