// Runs the tests in src/ in Chromium, on the cases that tests/api/browser.rs has written to the folder in NEURULA_CASES.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import { IS_GPU_REAL, blank, launch } from "./chromium.js";

const CASES = process.env.NEURULA_CASES;
const names = readdirSync(CASES).flatMap((file) => file.match(/.*(?=\.snapshot$)/) ?? []);
const bytesOf = (file) => readFileSync(join(CASES, file));
const browser = await launch({ hasWebGpu: true });
after(() => browser.close());

let current;
/** Calls `work` in a page that has the module and a case. A panic spoils a page, so a failure ends it. */
async function inPage(name, work, argument) {
  if (!current) {
    current = await blank(browser);
    await current.page.evaluate(async () => {
      window.checks = await import("./checks.js");
      await window.checks.default();
      window.browser = await window.checks.Browser.open();
      window.panic = new Promise((_, reject) => addEventListener("error", ({ error }) => reject(error)));
    });
  }
  const { page, noise } = current;
  const files = Object.fromEntries(["snapshot", "network"].map((kind) => [kind, bytesOf(`${name}.${kind}`).toString("base64")]));
  await page.evaluate(
    ([{ snapshot, network }, json]) => Object.assign(window, { snapshot: Uint8Array.fromBase64(snapshot), network: Uint8Array.fromBase64(network), json }) && 0,
    [files, bytesOf(`${name}.json`).toString()],
  );
  const failure = await page.evaluate(`Promise.race([(${work})(${JSON.stringify(argument)}), panic])`).then(() => [], (error) => [error.message]);
  if (failure.length + noise.length > 0) {
    current = undefined;
    await page.close();
  }
  assert.deepEqual([...noise, ...failure].map((message) => message.split("Stack:")[0]), []);
}

test("the adapter is of the kind that was asked for", async (context) => {
  const { page } = await blank(browser);
  const [name, isSoftware] = await page.evaluate(async () => {
    // Chromium may refuse the first request, while it is still starting Vulkan.
    const { info } = (await navigator.gpu.requestAdapter()) ?? (await navigator.gpu.requestAdapter());
    return [`${info.vendor} ${info.architecture}`, info.isFallbackAdapter];
  });
  await page.close();
  context.diagnostic(name);
  assert.equal(isSoftware, !IS_GPU_REAL);
});

test("there is a case for each kind of layer", () => assert.ok(names.length >= 25));

for (const name of names) {
  test(`${name} loads from bytes, and saves to the same`, () =>
    inPage(name, () => {
      if (window.checks.saved_again(window.network).toBase64() !== window.network.toBase64()) throw new Error("the bytes differ");
    }));
  for (const way of ["cpu", "late", "resident"]) {
    test(`${name} goes on from a native snapshot: ${way}`, () => inPage(name, (way) => window.browser.goes_on(way, window.snapshot, window.json), way));
  }
}

for (const [, check] of readFileSync(new URL("src/waiting.rs", import.meta.url), "utf8").matchAll(/^ +"(.+)" =>/gm)) {
  test(check, () => inPage("gru", (check) => window.checks.Browser.check(check, window.snapshot, window.json), check));
}
