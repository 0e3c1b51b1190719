// Opens a page in headless Chromium for the end-to-end tests: `node browser.js CHROMIUM URL`.
// Each line of input is an order, `[verb, argument]`, and each line of output is its answer.

import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.setDefaultTimeout(90_000);

/** @type {string[]} */
const problems = [];
page.on("pageerror", (error) => problems.push(String(error)));
page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith(url) || problems.push(`a request for ${request.url()}`));
page.on("console", (message) => {
  // A host that is down is not the page's fault.
  if (message.type() === "error" && !message.text().includes("net::ERR_")) problems.push(message.text());
});
await page.goto(url);

/** @type {Record<string, (argument: string) => Promise<unknown>>} */
const verbs = {
  texts: (selector) => page.locator(selector).filter({ visible: true }).allTextContents(),
  count: (selector) => page.locator(selector).count(),
  filter: (text) => page.getByRole("searchbox").fill(text),
  problems: async () => problems,
  screenshot: async (path) => (await page.screenshot({ path, fullPage: true })).length,
  brightness: async (scheme) => {
    await page.emulateMedia({ colorScheme: scheme === "dark" ? "dark" : "light" });
    const colour = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    return Math.max(...(colour.match(/\d+/g) ?? []).map(Number));
  },
};

try {
  for await (const line of createInterface({ input: process.stdin })) {
    const [verb, argument] = JSON.parse(line);
    console.log(JSON.stringify((await verbs[verb](argument)) ?? null));
  }
} finally {
  await browser.close();
}
