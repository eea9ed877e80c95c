// The page's loop and its controls. The world itself is the WebAssembly module behind world.js.

import * as charts from "./charts.js";
import { counted, find, html, whole } from "./elements.js";
import * as inspector from "./inspector.js";
import * as meadow from "./meadow.js";
import * as settings from "./settings.js";
import load, { Device, Ecosystem } from "./world.js";

/** @import { Kind, Portrait } from "./types.js" */

const TICKS_PER_SECOND = 60;
/** The milliseconds for which a frame may tick, and those between two drawings of the cards and the charts. */
const [FRAME_BUDGET, CARD_INTERVAL, CHART_INTERVAL] = [25, 100, 500];
/** No world of this page comes near it. */
const MAX_FILE_BYTES = 256e6;

/** @type {{ world: Ecosystem, device: Device } | undefined} */
let running;
/** @type {{ number: number, last?: Portrait } | undefined} */
let followed;
let isPaused = false;
/** The ticks that are due. */
let owed = 0;
const last = { frame: 0, card: 0, charts: 0, ticks: 0 };
/** @type {Promise<unknown>} */
let turn = Promise.resolve();

/** @param {string} id */
const button = (id) => find(id, HTMLButtonElement);

/** @param {string} text */
function say(text) {
  const dismiss = html("button", { onclick: () => say("") }, "OK");
  find("message", HTMLElement).replaceChildren(...(text ? [`${text} `, dismiss] : []));
}

/**
 * Runs `work` after all that came before it, since a world takes one call at a time.
 * @param {string} failure how a message about its error begins
 * @param {(world: Ecosystem, device: Device) => unknown} work
 */
function inTurn(failure, work) {
  turn = turn
    .then(() => running && work(running.world, running.device))
    .catch((error) => say(`${failure}: ${error instanceof Error ? error.message : error}.`));
  return turn;
}

/**
 * Replaces the running world, unless `make` fails.
 * @param {(device: Device) => Ecosystem} make
 */
async function replace(make) {
  const device = await Device.open(settings.chosenDevice());
  let world;
  try {
    world = make(device);
  } catch (error) {
    device.free();
    throw error;
  }
  running?.world.free();
  running?.device.free();
  [running, followed, last.ticks, last.charts] = [{ world, device }, undefined, world.ticks(), 0];
  const own = JSON.parse(world.settings());
  settings.show(own);
  meadow.reset(own.size);
  inspector.hide();
  find("device", HTMLElement).textContent = `The brains run on ${device.description()}.`;
  say("");
}

const startAnew = () => replace((device) => new Ecosystem(JSON.stringify(settings.chosen()), device));

/** @param {boolean} wanted */
function pause(wanted) {
  [isPaused, owed] = [wanted, 0];
  button("pause").textContent = isPaused ? "Play" : "Pause";
}

/**
 * @param {Ecosystem} world
 * @param {Device} device
 */
async function tick(world, device) {
  await device.ready();
  try {
    world.tick();
  } catch (error) {
    pause(true);
    throw error;
  }
}

/** @param {number} now */
function frame(now) {
  const speed = isPaused ? 0 : Number(find("speed", HTMLSelectElement).value);
  // A world that cannot keep up, or that was hidden, does not catch up later.
  owed = Math.min(owed + (speed * TICKS_PER_SECOND * (now - last.frame)) / 1000, 8 * speed);
  last.frame = now;
  const work = inTurn("The world has stopped", async (world, device) => {
    for (const end = performance.now() + FRAME_BUDGET; owed > 0.5 && performance.now() < end; owed--) await tick(world, device);
    meadow.draw(world, followed?.number);
    if (now - last.card >= CARD_INTERVAL) drawCard(world, now);
    if (now - last.charts >= CHART_INTERVAL) drawCharts(world, now);
  });
  work.then(() => requestAnimationFrame(frame));
}

/**
 * @param {Ecosystem} world
 * @param {number} now
 */
function drawCard(world, now) {
  last.card = now;
  if (!followed) return;
  const portrait = world.followed();
  if (portrait) followed.last = JSON.parse(portrait);
  if (followed.last) inspector.show(followed.last, portrait !== undefined, (number) => follow(() => number, true));
}

/**
 * @param {Ecosystem} world
 * @param {number} now
 */
function drawCharts(world, now) {
  const rate = (1000 * (world.ticks() - last.ticks)) / (now - last.charts);
  [last.charts, last.ticks] = [now, world.ticks()];
  find("clock", HTMLElement).textContent = `Tick ${whole(world.ticks())}, ${isPaused ? "paused" : `at ${counted(Math.round(rate), "tick")} a second`}.`;
  charts.draw(JSON.parse(world.history()));
}

/**
 * @param {(creatures: meadow.Creature[]) => number | undefined} choose it gives no number to let go
 * @param {boolean} movesFocus because the button that has it is about to go
 */
function follow(choose, movesFocus = false) {
  inTurn("That creature cannot be followed", (world) => {
    const number = choose(meadow.creaturesOf(world));
    const lives = world.follow(number);
    followed = lives && number !== undefined ? { number } : undefined;
    if (!followed) inspector.hide();
    if (!lives && number !== undefined) throw new Error("it has died");
    say("");
    drawCard(world, performance.now());
    if (followed) find("facts", HTMLElement).scrollIntoView({ block: "nearest" });
    if (movesFocus) find(followed ? "name" : "next-forager", HTMLElement).focus({ preventScroll: true });
  });
}

/**
 * Goes through the hatched of one kind from the youngest, who have the most generations behind them.
 * @param {Kind} kind
 */
function followNext(kind) {
  follow((creatures) => {
    const numbers = creatures.filter((own) => own.kind === kind && !own.isEgg).map(({ number }) => number);
    if (numbers.length === 0) throw new Error(`no ${inspector.KINDS[kind]} is alive`);
    const before = followed?.last?.kind === kind && numbers.includes(followed.number) ? followed.number : Infinity;
    return numbers.sort((a, b) => b - a).find((number) => number < before) ?? numbers[0];
  });
}

/**
 * @param {Uint8Array} bytes
 * @param {string} name
 */
function download(bytes, name) {
  const href = URL.createObjectURL(new Blob([/** @type {Uint8Array<ArrayBuffer>} */ (bytes)]));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function listen() {
  const picker = find("file", HTMLInputElement);
  button("pause").onclick = () => pause(!isPaused);
  button("step").onclick = () => {
    pause(true);
    inTurn("The world has stopped", async (world, device) => {
      await tick(world, device);
      drawCharts(world, performance.now());
    });
  };
  button("next-forager").onclick = () => followNext(0);
  button("next-hunter").onclick = () => followNext(1);
  button("release").onclick = () => follow(() => undefined, inspector.card.contains(document.activeElement));
  meadow.canvas.onclick = (click) => follow((creatures) => meadow.pick(creatures, click)?.number);
  button("download").onclick = () =>
    inTurn("The creature was not saved", async (world) => {
      download(await world.brain(), `${inspector.KINDS[followed?.last?.kind ?? 0]}-${followed?.number}.safetensors`);
    });
  button("save").onclick = () =>
    inTurn("The world was not saved", async (world) => download(await world.save(), `world-${world.ticks()}.snapshot`));
  button("load").onclick = () => picker.click();
  picker.onchange = () => {
    const file = picker.files?.[0];
    picker.value = "";
    if (!file) return;
    inTurn(`This world is kept, because ${file.name} did not load`, async () => {
      if (file.size > MAX_FILE_BYTES) throw new Error(`it has more than ${MAX_FILE_BYTES / 1e6} MB, so it is no world of this page`);
      const bytes = new Uint8Array(await file.arrayBuffer());
      await replace((device) => Ecosystem.load(bytes, device));
    });
  };
  settings.form.onsubmit = (event) => {
    event.preventDefault();
    inTurn("No new world was started", () => startAnew().then(() => pause(false)));
  };
  document.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLInputElement) return;
    const buttons = [...document.querySelectorAll("button")];
    const meant = buttons.find((own) => own.ariaKeyShortcuts?.toLowerCase() === event.key.toLowerCase());
    // A list that has the focus would choose an option by that letter.
    if (meant && event.key.length === 1) event.preventDefault();
    meant?.click();
  };
  document.querySelectorAll("button").forEach((own) => (own.disabled = false));
}

try {
  await load();
  const complaints = settings.readAddress();
  await startAnew();
  say(complaints.join(" "));
  listen();
  requestAnimationFrame(frame);
} catch (error) {
  say(`The world could not start: ${error instanceof Error ? error.message : error}.`);
}
