// The size of the page of 1,000 layers and 100,000 steps, and how soon each view of it shows.

const { folder, launch, make, read, report } = require("../tests/page/support.js");

async function main() {
  make("--layers=1000", "--steps=100000", "--every=100", "run.ttrec");
  const start = performance.now();
  report("--out=page.html", "run.ttrec");
  const megabytes = (Buffer.byteLength(read("page.html")) / 1e6).toFixed(2);
  console.log(`${megabytes} MB, made in ${((performance.now() - start) / 1000).toFixed(1)} s`);
  const browser = await launch();
  for (const [view, sign] of [
    ["overview", ".plot .line"],
    ["layers&layer=block7.fc", "#tree .line"],
    ["flow", "a.signal"],
  ]) {
    const times = [];
    for (let round = 0; round < 5; ++round) {
      const page = await browser.newPage();
      await page.goto(`file://${folder}/page.html#view=${view}`, { waitUntil: "commit" });
      await page.waitForFunction((selector) => document.querySelector(selector), sign);
      times.push(
        await page.evaluate(() => new Promise(requestAnimationFrame).then(() => performance.now())),
      );
      await page.close();
    }
    console.log(`${view}: drawn after ${times.sort((a, b) => a - b)[2].toFixed(0)} ms`);
  }
  await browser.close();
}

main();
