// Uses the page as a visitor would, on the CPU and on WebGPU. NEURULA is the path of the command.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";

import { IS_GPU_REAL, blank, launch, open } from "./chromium.js";

const STORED_WORLD = new URL("../compatibility/stored/web/world-1.snapshot", import.meta.url);
const browsers = { cpu: await launch({ hasWebGpu: false }), gpu: await launch({ hasWebGpu: true }) };
const folder = mkdtempSync(join(tmpdir(), "neurula-"));
after(() => Promise.all([...Object.values(browsers).map((browser) => browser.close()), rmSync(folder, { recursive: true })]));

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const shows = (page, id, text) => page.locator(id).filter({ hasText: text }).waitFor();
const tickOf = async (page) => Number((await page.textContent("#clock")).match(/[\d,]+/)[0].replaceAll(",", ""));
const give = (page, name, buffer) => page.setInputFiles("#file", { name, buffer, mimeType: "application/octet-stream" });

async function downloaded(page, button) {
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, button)]);
  await download.saveAs(join(folder, download.suggestedFilename()));
  return join(folder, download.suggestedFilename());
}

async function paused(page) {
  await press(page, "Pause");
  await shows(page, "#clock", "paused");
  return tickOf(page);
}

/** A test of a page whose console must stay clean. */
function visit(name, browser, address, options, work) {
  test(name, async () => {
    const { page, noise } = await open(browser, address, options);
    try {
      await shows(page, "#clock", /Tick [1-9]/);
      await work(page);
      // Chromium itself logs this when it is asked for an adapter and has none.
      assert.deepEqual(noise.filter((line) => line !== "No available adapters."), []);
    } finally {
      await page.close();
    }
  });
}

/** A test that calls the world's module, in which `work` gets a device and a function that takes ticks. */
function drive(name, device, work, argument) {
  test(name, async () => {
    const { page, noise } = await blank(browsers[device]);
    const failure = await page.evaluate(`(async () => {
      const { default: load, Device, Ecosystem } = await import("./world.js");
      const [{ memory }, device] = [await load(), await Device.open("${device}")];
      const run = async (world, ticks) => { while (ticks--) { await device.ready(); world.tick(); } };
      return (${work})({ Ecosystem, device, memory, run }, ${JSON.stringify(argument)});
    })()`);
    await page.close();
    assert.deepEqual([failure, noise], [undefined, []]);
  });
}

for (const [device, browser] of Object.entries(browsers)) {
  const address = `?seed=5&size=120&device=${device}`;

  visit(`${device}: it says where it runs, and pauses and steps by keys`, browser, address, {}, async (page) => {
    await shows(page, "#device", device === "gpu" ? "run on WebGPU" : "run on one core of the CPU");
    await page.keyboard.press("p");
    await shows(page, "#clock", "paused");
    const tick = await tickOf(page);
    await page.keyboard.press("s");
    await shows(page, "#clock", `Tick ${tick + 1},`);
    await page.focus("#speed");
    await page.keyboard.press("f");
    await shows(page, "#name", "Forager");
    assert.equal(await page.inputValue("#speed"), "1");
    await page.keyboard.press("Escape");
    await page.locator("#inspector").waitFor({ state: "hidden" });
    assert.equal(await page.locator("#populations polyline").count(), 3);
    assert.ok((await page.locator("#forager-species polygon").count()) > 1);
  });

  visit(`${device}: a creature shows its brain and its family, and the command opens it`, browser, address, {}, async (page) => {
    await paused(page);
    await give(page, "world.snapshot", readFileSync(STORED_WORLD));
    await shows(page, "#clock", "Tick 2,000, paused");
    await press(page, "Follow a forager");
    await shows(page, "#unprobed", "Step or play");
    for (let steps = 0; steps < 3; steps++) await press(page, "Step");
    await shows(page, "#difference", "of its 122 weights have mutated");
    await shows(page, "#brain", /speed \d+%/);
    const [child, mutated] = [await downloaded(page, "Download"), await page.locator("#tensors rect:not([fill*=line])").count()];
    await shows(page, "#difference", new RegExp(`^${mutated} of`));
    await page.locator("#mother button").click();
    await page.locator(`#daughters [aria-label$=" ${child.match(/(\d+)\.safetensors/)[1]}"]`).waitFor();
    const mother = await downloaded(page, "Download");
    assert.match(spawnSync(process.env.NEURULA, ["inspect", child], { encoding: "utf8" }).stdout, /122 parameters/);
    const { status, stdout } = spawnSync(process.env.NEURULA, ["diff", mother, child, "--json"], { encoding: "utf8" });
    assert.deepEqual([status, JSON.parse(stdout).total.changed], [1, mutated]);
  });

  visit(`${device}: a saved world loads, and a wrong file keeps the running one`, browser, address, {}, async (page) => {
    const tick = await paused(page);
    const saved = readFileSync(await downloaded(page, "Save"));
    await press(page, "Step");
    const foreign = readFileSync(join(process.env.NEURULA_CASES, "gru.snapshot"));
    const wrong = [["", "not a neurula snapshot"], ["a text", "not a neurula snapshot"], [saved.subarray(0, -9), "cut short"], [foreign, "not of this page"]];
    for (const [index, [bytes, cause]] of wrong.entries()) {
      await give(page, `<b>${index}`, Buffer.from(bytes));
      await shows(page, "#message", new RegExp(`This world is kept, because <b>${index} did not load: .*${cause}`));
    }
    await press(page, "Step");
    await shows(page, "#clock", `Tick ${tick + 2},`);
    await give(page, "world.snapshot", saved);
    await shows(page, "#clock", `Tick ${tick},`);
    assert.equal(await page.textContent("#message"), "");
  });

  drive(`${device}: a world repeats, whether or not it is watched, saved and loaded`, device, async ({ Ecosystem, device, run }) => {
    const [plain, watched, other] = [7, 7, 8].map((seed) => new Ecosystem(JSON.stringify({ seed }), device));
    const places = (world) => String([...world.creatures()].filter((_, index) => index % 7 === 1).sort());
    await run(watched, 30);
    watched.follow(watched.creatures()[0]);
    await run(watched, 100);
    const loaded = Ecosystem.load(await watched.save(), device);
    for (const [world, ticks] of [[loaded, 100], [plain, 230], [other, 230]]) await run(world, ticks);
    if (places(loaded) !== places(plain) || places(other) === places(plain)) return "the seed does not fix the world";
  });

  const ticks = { cpu: 100_000, gpu: IS_GPU_REAL ? 20_000 : 1_000 }[device];
  drive(`${device}: memory stays level over ${ticks} ticks`, device, async ({ Ecosystem, device, memory, run }, [ticks, stored]) => {
    const [world, bytes] = [Ecosystem.load(Uint8Array.fromBase64(stored), device), []];
    for (let part = 0; part < 100; part++) {
      world.follow(world.creatures()[0]);
      await run(world, ticks / 100);
      [world.followed(), world.history()].forEach(String);
      bytes.push(memory.buffer.byteLength);
    }
    if (bytes[99] > 1.1 * bytes[19]) return `it grew: ${bytes}`;
  }, [ticks, readFileSync(STORED_WORLD, "base64")]);
}

visit("without WebGPU it takes the CPU, and says why", browsers.cpu, "?size=80", {}, (page) => shows(page, "#device", /CPU, because .* no WebGPU/));

visit("only a real GPU is taken unasked", browsers.gpu, "?size=80", {}, (page) =>
  shows(page, "#device", IS_GPU_REAL ? "run on WebGPU" : /CPU, because .* emulates/));

visit("the address has the settings, and a wrong one is named", browsers.cpu, "?seed=9&size=1e9&hunters=no&from=a", {}, async (page) => {
  await shows(page, "#message", "size=1e9, but that must be a whole number from 80 to 600");
  await shows(page, "#counts", "foragers0 hunters");
  await page.fill("[name=size]", "90");
  await page.keyboard.press("Enter");
  await page.waitForURL(/\?seed=9&size=90&food=1&mutation=0.3&hunters=no&device=auto$/);
});

const phone = { viewport: { width: 320, height: 640 }, hasTouch: true, colorScheme: "dark" };
visit("on a phone it fits, is dark, and follows a tap", browsers.cpu, "?size=200", phone, async (page) => {
  await page.tap("#meadow");
  await shows(page, "#name", /Forager|Hunter/);
  const looks = () => [document.documentElement.scrollWidth, getComputedStyle(document.body).backgroundColor];
  assert.deepEqual(await page.evaluate(looks), [320, "rgb(16, 20, 23)"]);
});

visit("the download is under 3 MB compressed", browsers.cpu, "?size=80", {}, async (page) => {
  const addresses = await page.evaluate(() => [location.href, ...performance.getEntriesByType("resource").map(({ name }) => name)]);
  const sizes = await Promise.all(addresses.map(async (address) => gzipSync(await (await fetch(address)).arrayBuffer()).length));
  assert.ok(addresses.some((address) => address.endsWith(".wasm")));
  assert.ok(sizes.reduce((sum, size) => sum + size) < 3e6, String(sizes));
});
