// The picture of the world, whose camera closes in on the creature that is followed.

import { colourOf, find } from "./elements.js";

/** @import { Ecosystem } from "./world.js" */
/** @typedef {{ number: number, x: number, y: number, heading: number, kind: number, species: number, isEgg: boolean }} Creature */

/** As in the world's rules. */
const SIGHT = 16;
/** How much of the world shows around a creature that is followed. */
const CLOSE_SPAN = 80;
/** By kind: from its middle to its nose. */
const LENGTHS = [1.3, 2.1];

export const canvas = find("meadow", HTMLCanvasElement);
const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
const isStill = matchMedia("(prefers-reduced-motion: reduce)");
const camera = { x: 0, y: 0, span: 1, size: 1 };

/** @param {number} size the side of a new world */
export function reset(size) {
  Object.assign(camera, { x: size / 2, y: size / 2, span: size, size });
}

/**
 * @param {Ecosystem} world
 * @returns {Creature[]}
 */
export function creaturesOf(world) {
  const all = world.creatures();
  return Array.from({ length: all.length / 7 }, (_, index) => {
    const at = 7 * index;
    const [number, x, y, heading] = [all[at], all[at + 1], all[at + 2], all[at + 3]];
    return { number, x, y, heading, kind: all[at + 4], species: all[at + 5], isEgg: all[at + 6] > 0 };
  });
}

/**
 * The short way, since the edges wrap round.
 * @param {number} gap
 */
const wrap = (gap) => gap - camera.size * Math.round(gap / camera.size);

/**
 * The hatched creature that is nearest to a click, if any is within a finger's width.
 * @param {Creature[]} creatures
 * @param {MouseEvent} click
 */
export function pick(creatures, { offsetX, offsetY }) {
  const scale = camera.span / canvas.clientWidth;
  const [x, y] = [camera.x + offsetX * scale - camera.span / 2, camera.y + offsetY * scale - camera.span / 2];
  /** @param {Creature} creature */
  const distance = (creature) => Math.hypot(wrap(creature.x - x), wrap(creature.y - y));
  const near = creatures.filter((creature) => !creature.isEgg && distance(creature) < 30 * scale);
  return near.sort((a, b) => distance(a) - distance(b)).at(0);
}

/** @param {Creature | "stay" | undefined} target */
function moveCamera(target) {
  if (target === "stay") return;
  const { size } = camera;
  const [x, y, span] = target ? [target.x, target.y, Math.min(CLOSE_SPAN, size)] : [size / 2, size / 2, size];
  const share = isStill.matches ? 1 : 0.15;
  camera.x += share * wrap(x - camera.x);
  camera.y += share * wrap(y - camera.y);
  camera.span += share * (span - camera.span);
}

/**
 * @param {Ecosystem} world
 * @param {number | undefined} followed the camera stays where that one has died
 */
export function draw(world, followed) {
  const creatures = creaturesOf(world);
  const target = creatures.find(({ number }) => number === followed);
  moveCamera(followed === undefined ? undefined : (target ?? "stay"));
  const side = Math.round(canvas.clientWidth * Math.min(devicePixelRatio, 2));
  if (canvas.width !== side || canvas.height !== side) canvas.width = canvas.height = side;
  const [scale, style] = [side / camera.span, getComputedStyle(canvas)];
  context.resetTransform();
  context.clearRect(0, 0, side, side);
  context.setTransform(scale, 0, 0, scale, side / 2, side / 2);
  const edge = camera.span / 2 + 3;

  const plants = world.plants();
  context.fillStyle = style.color;
  for (let at = 0; at < plants.length; at += 2) {
    const [x, y] = [wrap(plants[at] - camera.x), wrap(plants[at + 1] - camera.y)];
    if (Math.abs(x) > edge || Math.abs(y) > edge) continue;
    // From afar a square looks the same, and is far quicker to draw.
    if (camera.span > 2 * CLOSE_SPAN) {
      context.fillRect(x - 0.5, y - 0.5, 1, 1);
    } else {
      context.beginPath();
      context.arc(x, y, 0.55, 0, 2 * Math.PI);
      context.fill();
    }
  }

  const shade = style.getPropertyValue("--shade");
  // Hunters come last, and so lie on top.
  creatures.sort((a, b) => a.kind - b.kind || a.species - b.species);
  creatures.forEach((creature, index) => {
    const [{ kind, species }, last] = [creature, creatures[index - 1]];
    if (kind !== last?.kind || species !== last?.species) context.fillStyle = colourOf(kind, species, shade);
    const [x, y] = [wrap(creature.x - camera.x), wrap(creature.y - camera.y)];
    if (Math.abs(x) < edge && Math.abs(y) < edge) drawCreature(creature, x, y);
  });

  if (target) {
    context.strokeStyle = colourOf(target.kind, target.species, shade);
    for (const [radius, pixels] of [[3.2, 2], [SIGHT, 0.75]]) {
      context.lineWidth = (pixels * camera.span) / canvas.clientWidth;
      context.beginPath();
      context.arc(wrap(target.x - camera.x), wrap(target.y - camera.y), radius, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}

/**
 * An egg is a disc, and any other an arrowhead.
 * @param {Creature} creature
 * @param {number} x
 * @param {number} y
 */
function drawCreature({ heading, kind, isEgg }, x, y) {
  const length = LENGTHS[kind];
  context.beginPath();
  if (isEgg) {
    context.arc(x, y, 0.4 * length, 0, 2 * Math.PI);
  } else {
    const [along, across] = [length * Math.cos(heading), length * Math.sin(heading)];
    context.moveTo(x + along, y + across);
    context.lineTo(x - 0.8 * along - 0.65 * across, y - 0.8 * across + 0.65 * along);
    context.lineTo(x - 0.8 * along + 0.65 * across, y - 0.8 * across - 0.65 * along);
  }
  context.fill();
}
