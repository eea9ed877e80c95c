// Headless Chromium, on the site that `.ci/web` serves at the address in NEURULA_SITE.

import { execFileSync } from "node:child_process";
import { basename, join } from "node:path";
import { chromium } from "playwright-core";

export const SITE = process.env.NEURULA_SITE;
/** Whether WebGPU is to run on the machine's card, through Vulkan, and not on Chromium's software adapter. */
export const IS_GPU_REAL = Boolean(process.env.NEURULA_REAL_GPU);
const ADAPTER = IS_GPU_REAL ? ["--use-angle=vulkan", "--disable-vulkan-surface", "--ignore-gpu-blocklist"] : ["--use-webgpu-adapter=swiftshader"];
const WEBGPU = ["--enable-unsafe-webgpu", "--enable-features=Vulkan", "--disable-gpu-watchdog", ...ADAPTER];

export function launch({ hasWebGpu }) {
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: hasWebGpu ? WEBGPU : ["--disable-gpu"] });
}

/** A new page, with a list of all that it has logged, thrown, or asked another site for. */
export async function open(browser, path, options = {}) {
  const [page, noise] = [await browser.newPage(options), []];
  // A busy machine takes long to compile shaders in software.
  page.setDefaultTimeout(120_000);
  page.on("console", (message) => noise.push(message.text()));
  page.on("pageerror", (error) => noise.push(String(error)));
  page.on("request", (request) => request.url().replace("blob:", "").startsWith(SITE) || noise.push(request.url()));
  await page.goto(SITE + path);
  return { page, noise };
}

/** A page of the site in which nothing runs, for calling its module or that of the tests, which is in NEURULA_CHECKS. */
export async function blank(browser) {
  const { page, noise } = await open(browser, "style.css");
  await page.route("**/blank", (route) => route.fulfill({ contentType: "text/html", body: '<link rel="icon" href="data:,">' }));
  await page.route("**/checks*", (route) => route.fulfill({ path: join(process.env.NEURULA_CHECKS, basename(route.request().url())) }));
  await page.goto(`${SITE}blank`);
  noise.length = 0;
  return { page, noise };
}
