// Times the swarm in Chromium, in turn with the command in NEURULA, and then the page. docs/performance.md has the method.

import { execFileSync } from "node:child_process";

import { blank, launch, open } from "./chromium.js";

const browser = await launch({ hasWebGpu: false });
const { page: bare } = await blank(browser);
await bare.evaluate(() => import("./checks.js").then((checks) => checks.default()));
for (const agents of [1024, 100_000]) {
  for (let round = 0; round < 3; round++) {
    const flags = ["bench", "swarm", "--agents", String(agents), "--backend", "cpu", "--threads", "1", "--json"];
    const native = JSON.parse(execFileSync(process.env.NEURULA, flags, { encoding: "utf8" })).seconds;
    const wasm = await bare.evaluate(async (agents) => (await import("./checks.js")).swarm_tick(agents), agents);
    console.log(`swarm of ${agents}: ${(1e3 * wasm).toFixed(3)} ms, native ${(1e3 * native).toFixed(3)} ms, ratio ${(wasm / native).toFixed(2)}`);
  }
}
await bare.close();

const { page } = await open(browser, "?device=cpu&size=400&seed=1", { viewport: { width: 1280, height: 800 } });
const now = async () => [Number((await page.textContent("#clock")).match(/[\d,]+/)[0].replaceAll(",", "")), performance.now()];
// Until the foragers have learnt to eat, there are few.
await page.selectOption("#speed", "Full");
await page.locator("#clock").filter({ hasText: "Tick 3," }).waitFor({ timeout: 300_000 });
await page.selectOption("#speed", "1×");
for (const [what, change] of [["at 1×"], ["following", () => page.keyboard.press("h")], ["at full speed", () => page.selectOption("#speed", "Full")]]) {
  await change?.();
  const [first, start] = await now();
  await page.waitForTimeout(30_000);
  const [last, end] = await now();
  const counts = await page.locator("#counts b").allTextContents();
  console.log(`the page ${what}: ${((1e3 * (last - first)) / (end - start)).toFixed(1)} ticks a second, with ${counts.join(", ")}`);
}
await browser.close();
