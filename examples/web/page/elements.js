// Finding and making the page's elements, and the colours and numbers in them.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} called ${id}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 */
export function html(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Foragers go from teal to violet and hunters from pink to amber. Species that follow each other are far apart.
 * @param {number} kind
 * @param {number} species
 * @param {string} shade the lightness
 */
export function colourOf(kind, species, shade = "var(--shade)") {
  const place = (Math.max(species, 0) * 0.618 + 0.5) % 1;
  return `oklch(${shade} 0.17 ${kind === 0 ? 195 + 110 * place : -10 + 90 * place})`;
}

/** @param {number} value */
export const colourOfSign = (value) => (value < 0 ? "var(--negative)" : "var(--positive)");

/** @param {number} value */
export const whole = (value) => Math.round(value).toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
