// The card of the creature that is followed: who it is, its family, and how its genome differs from its mother's.

import * as brain from "./brain.js";
import { colourOf, colourOfSign, counted, find, html, svg, whole } from "./elements.js";

/** @import { Genes, Portrait, Tensor } from "./types.js" */

export const KINDS = ["forager", "hunter"];
const MAX_RELATIVES = 6;
/** The side of a gene's square, in pixels. */
const CELL = 9;

export const card = find("inspector", HTMLElement);
/** @type {Map<string, string>} */
const shown = new Map();

/**
 * Fills an element only when what it shows has changed, so that its buttons keep their clicks. The focus goes to the
 * button that takes the place of the one that had it.
 * @param {string} id
 * @param {unknown} key
 * @param {() => (Node | string)[]} content
 */
function update(id, key, content) {
  if (shown.get(id) === JSON.stringify(key)) return;
  shown.set(id, JSON.stringify(key));
  const [element, focused] = [find(id, HTMLElement), document.activeElement];
  const hadFocus = element.contains(focused);
  element.replaceChildren(...content());
  if (!hadFocus) return;
  const buttons = [...element.querySelectorAll("button")];
  const successor = buttons.find((own) => own.ariaLabel === focused?.ariaLabel) ?? buttons.at(0);
  (successor ?? find("name", HTMLElement)).focus({ preventScroll: true });
}

export function hide() {
  card.hidden = true;
  shown.clear();
}

/**
 * @param {Portrait} portrait
 * @param {boolean} isAlive
 * @param {(number: number) => void} follow
 */
export function show(portrait, isAlive, follow) {
  const { number, kind, species, generation, own, mother } = portrait;
  card.hidden = false;
  const name = find("name", HTMLElement);
  name.textContent = `${kind === 0 ? "Forager" : "Hunter"} ${whole(number)}${!isAlive ? " has died" : portrait.isEgg ? ", still an egg" : ""}`;
  name.style.color = colourOf(kind, species ?? 0);
  find("facts", HTMLElement).textContent = [
    ...(species === null ? [] : [`species ${whole(species)}`]),
    ...(generation === null ? [] : [`generation ${whole(generation)}`]),
    `${counted(portrait.age, "tick")} old`,
    counted(portrait.meals, "meal"),
    `energy ${Math.max(portrait.energy, 0).toFixed(1)} (it lays an egg at 2)`,
  ].join(" · ");
  find("download", HTMLButtonElement).disabled = !isAlive;
  find("memory", HTMLElement).hidden = kind === 0;
  const hasThought = portrait.layers.length > 0;
  find("signals", HTMLElement).hidden = !hasThought;
  find("unprobed", HTMLElement).textContent = hasThought ? "" : portrait.isEgg ? "It will think once it has hatched." : "Step or play to see it think.";
  brain.draw(portrait);

  /** @param {number} relative */
  const link = (relative) => html("button", { onclick: () => follow(relative), ariaLabel: `Follow ${KINDS[kind]} ${relative}` }, whole(relative));
  update("mother", [mother?.number, portrait.motherLives, generation], () => {
    if (!mother) return [generation === 0 ? "none: it came with a random brain" : "not known yet"];
    return [portrait.motherLives ? link(mother.number) : `${whole(mother.number)}, who has died`];
  });
  for (const relation of /** @type {const} */ (["sisters", "daughters"])) {
    const living = portrait[relation];
    const rest = living.length > MAX_RELATIVES ? [`and ${whole(living.length - MAX_RELATIVES)} more`] : [];
    update(relation, living, () => (living.length > 0 ? [...living.slice(0, MAX_RELATIVES).map(link), ...rest] : ["none alive"]));
  }
  const pair = [own?.number, mother?.number, generation];
  update("difference", pair, () => [own && mother ? summary(own, mother) : generation === 0 ? "It has no mother." : "It shows after the next tick."]);
  update("tensors", pair, () => (own && mother ? own.tensors.map((tensor, index) => changes(tensor, mother.tensors[index])) : []));
}

/**
 * @param {Tensor} own
 * @param {Tensor} mothers
 */
const differences = (own, mothers) => own.values.map((value, index) => value - mothers.values[index]);

/**
 * @param {Genes} own
 * @param {Genes} mother
 */
function summary(own, mother) {
  const all = own.tensors.flatMap((tensor, index) => differences(tensor, mother.tensors[index]));
  /** @param {string} name */
  const trait = (name) => {
    const [hers, its] = [mother, own].map(({ traits }) => traits[name].toFixed(2));
    return hers === its ? `stayed ${its}` : `went from ${hers} to ${its}`;
  };
  return (
    `${whole(all.filter((change) => change !== 0).length)} of its ${whole(all.length)} weights have mutated, and each is a coloured square. ` +
    `The energy for an egg ${trait("yolk")}, and the size of mutations ${trait("mutation")}.`
  );
}

/**
 * A square for each weight, in rows along the tensor's longer side.
 * @param {Tensor} own
 * @param {Tensor} mothers
 */
function changes(own, mothers) {
  const [units, inputs = 1] = own.shape;
  const [alongUnits, alongInputs] = units > inputs ? ["x", "y"] : ["y", "x"];
  const squares = differences(own, mothers).map((change, index) =>
    svg("rect", {
      [alongUnits]: CELL * Math.floor(index / inputs),
      [alongInputs]: CELL * (index % inputs),
      width: CELL - 1,
      height: CELL - 1,
      rx: 1.5,
      fill: change === 0 ? "var(--line)" : colourOfSign(change),
      opacity: change === 0 ? 0.6 : Math.min(0.35 + 2.5 * Math.abs(change), 1),
    }),
  );
  const [width, height] = [CELL * Math.max(units, inputs), CELL * Math.min(units, inputs)];
  const sheet = svg("svg", { viewBox: `0 0 ${width} ${height}`, style: `width: ${width}px`, role: "img", "aria-label": `The changes to ${own.name}` }, ...squares);
  return html("figure", {}, html("figcaption", { className: "quiet" }, own.name), sheet);
}
