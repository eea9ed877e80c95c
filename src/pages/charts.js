// What the pages of a run, a study and a series draw with. Names come from users' files, so they only ever go into `textContent`.
/* global significant */
/* exported COLOURS, choose, plot, range, saveButton, section, short */

/** @typedef {[number, number]} Span */

const COLOURS = ["#3b82d6", "#e08a1e", "#2a9d6f", "#b05cc7", "#d6495b", "#1fa6b8", "#8a7a2a", "#7c8595"];

/** @param {number | null} number */
const short = (number) => (number === null ? "NaN" : significant(number, 4));

/**
 * @param {(number | null)[]} values
 * @returns {Span}
 */
function range(values) {
  const known = values.filter((value) => value !== null);
  return [known.reduce((a, b) => Math.min(a, b), Infinity), known.reduce((a, b) => Math.max(a, b), -Infinity)];
}

/**
 * @param {Element} parent
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string | number} text
 * @returns {HTMLElement | SVGElement}
 */
function add(parent, tag, attributes = {}, text = "") {
  const isDrawn = tag === "svg" || parent instanceof SVGElement;
  const element = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.textContent = String(text);
  return parent.appendChild(element);
}

/**
 * @param {string} title
 * @param {string} note
 */
function section(title, note) {
  const element = add(document.querySelector("main") ?? document.body, "section");
  add(element, "h2", {}, title);
  add(element, "p", {}, note);
  return element;
}

/**
 * A menu of `options`, which map each value to its words.
 * @param {Element} parent
 * @param {string} label
 * @param {[string, string][]} options
 * @param {() => void} onChange
 */
function choose(parent, label, options, onChange) {
  const menu = /** @type {HTMLSelectElement} */ (add(add(parent, "label", {}, `${label} `), "select"));
  options.forEach(([value, words]) => add(menu, "option", { value }, words));
  menu.onchange = onChange;
  return menu;
}

/**
 * Up to about `count` round numbers within a span.
 * @param {Span} span
 * @param {number} count
 */
function ticks([low, high], count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * ([1, 2, 5].find((factor) => factor * power * count >= high - low) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.min(Math.floor(high / step) - first + 1, 20) }, (_, index) => (first + index) * step);
}

/**
 * Empty axes with a grid, under `top` pixels for a legend. An axis without a name has no ticks.
 * @param {Element} parent
 * @param {{label: string, x: Span, y: Span, xName: string, yName: string, width?: number, height?: number, top?: number}} options
 */
function plot(parent, { label, x, y, xName, yName, width = 520, height = 300, top = 0 }) {
  const svg = add(parent, "svg", { viewBox: `0 0 ${width} ${height + top}`, role: "img", "aria-label": label });
  /** @type {(span: Span) => Span} */
  const widened = ([low, high]) => (low < high ? [low, high] : [low - (Math.abs(low) || 1) / 2, high + (Math.abs(low) || 1) / 2]);
  const [[left, right], [bottom, summit]] = [widened(x), widened(y)];
  const [start, end, ceiling, floor] = [yName ? 72 : 20, width - 20, top + 10, top + height - 42];
  const across = (/** @type {number} */ value) => start + ((end - start) * (value - left)) / (right - left);
  const down = (/** @type {number} */ value) => floor - ((floor - ceiling) * (value - bottom)) / (summit - bottom);
  /** @type {(value: number, size: number) => string} */
  const words = (value, size) =>
    size >= 1e4 && size < 1e15
      ? value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 6 })
      : significant(value, 7);
  for (const value of yName ? ticks([bottom, summit], 6) : []) {
    add(svg, "path", { d: `M${start} ${down(value)}H${end}`, stroke: "var(--rule)" });
    add(svg, "text", { x: start - 6, y: down(value) + 4, "text-anchor": "end" }, words(value, Math.max(-bottom, summit)));
  }
  for (const value of ticks([left, right], Math.max(3, (end - start) / 80))) {
    add(svg, "path", { d: `M${across(value)} ${ceiling}V${floor}`, stroke: "var(--rule)" });
    add(svg, "text", { x: across(value), y: floor + 16, "text-anchor": "middle" }, words(value, Math.max(-left, right)));
  }
  add(svg, "text", { x: (start + end) / 2, y: floor + 35, "text-anchor": "middle" }, xName);
  add(svg, "text", { transform: `translate(12 ${(ceiling + floor) / 2}) rotate(-90)`, "text-anchor": "middle" }, yName);
  return { svg, across, down };
}

/**
 * A button that saves the chart in `holder` as a file of its own, in the colours that it has on the page.
 * @param {Element} parent
 * @param {Element} holder
 */
function saveButton(parent, holder) {
  add(parent, "button", { type: "button" }, "Save as SVG").onclick = () => {
    const svg = holder.querySelector("svg");
    if (!svg) return;
    const copy = /** @type {SVGSVGElement} */ (svg.cloneNode(true));
    const [originals, copies] = [svg, copy].map((root) => [...root.querySelectorAll("*")]);
    // Drawing programs know neither the page's variables nor its spaces of colour.
    const pixel = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d", { willReadFrequently: true }));
    const plain = (/** @type {string} */ colour) => {
      if (colour === "none" || colour.startsWith("rgb")) return colour;
      pixel.fillStyle = colour;
      pixel.fillRect(0, 0, 1, 1);
      return `rgb(${pixel.getImageData(0, 0, 1, 1).data.slice(0, 3).join(",")})`;
    };
    originals.forEach((original, index) => {
      const { fill, stroke } = getComputedStyle(original);
      copies[index].removeAttribute("style");
      Object.entries({ fill, stroke }).forEach(([name, colour]) => copies[index].setAttribute(name, plain(colour)));
    });
    const paper = getComputedStyle(document.body).backgroundColor;
    const { x, y, width, height } = svg.viewBox.baseVal;
    copy.prepend(add(copy, "rect", { x, y, width, height, fill: paper }));
    Object.entries({ "font-family": "sans-serif", "font-size": "12" }).forEach(([name, value]) => copy.setAttribute(name, value));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(copy)], { type: "image/svg+xml" }));
    link.download = `${(svg.getAttribute("aria-label") ?? "chart").toLowerCase().replace(/\W+/g, "-")}.svg`;
    link.click();
    URL.revokeObjectURL(link.href);
  };
}
