const assert = require("node:assert/strict");
const { after, before, test } = require("node:test");
const { folder, jsonLines, launch, make, oddName, read, report } = require("./support.js");

let browser;
let points;
before(async () => {
  make("a/run.ttrec");
  make("--diverge_at=120", "b/run.ttrec");
  report("--out=a.html", "a");
  report("--out=both.html", "a", "b");
  points = jsonLines(report("--format=jsonl", "a").stdout);
  browser = await launch();
});
after(() => browser.close());

const recorded = (wanted) =>
  points.find((point) =>
    Object.entries({ phase: "train", ...wanted }).every(([key, value]) => point[key] === value),
  ).value;

// Every page must stay without errors and requests.
function pageTest(name, address, body, options = {}) {
  test(name, async () => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, ...options });
    page.setDefaultTimeout(20000);
    const problems = [];
    page.on("console", (message) => problems.push(message.text()));
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("request", (request) => request.isNavigationRequest() || problems.push(request.url()));
    await page.goto(`file://${folder}/${typeof address === "function" ? address() : address}`);
    await body(page).finally(() => assert.deepEqual(problems, []));
    await page.close();
  });
}

const plot = (page, title, index = 0) =>
  page
    .locator("figure:visible", { has: page.getByText(title, { exact: true }) })
    .nth(index)
    .locator(".plot");
const tip = (page) => page.locator("#tip").innerText();
const hash = (page) => new URLSearchParams(new URL(page.url()).hash.slice(1));

async function moveTo(page, chart, share, height = 0.5) {
  await chart.locator("svg").first().scrollIntoViewIfNeeded();
  const box = await chart.boundingBox();
  await page.mouse.move(box.x + 56 + share * (box.width - 72), box.y + height * box.height);
}

pageTest("the values under the pointer are the record's", "a.html", async (page) => {
  for (const step of [0, 33, 70, 199]) {
    await moveTo(page, plot(page, "loss"), step / 200, step === 70 ? 0.1 : 0.8);
    const [, shown, value] = (await tip(page)).match(/step (\d+)\ntrain: (\S+)/);
    assert.ok(Math.abs(shown - step) <= (step === 70 ? 0 : 1));
    assert.equal(Number(value), recorded({ field: "loss", step: Number(shown) }));
  }
  await moveTo(page, plot(page, "loss"), 0.75, 0.03);
  const validation = recorded({ field: "loss", step: 150, phase: "validation" });
  assert.equal(await tip(page), `step 150\ntrain: NaN\nvalidation: ${validation}`);
  assert.notEqual(await plot(page, "loss").locator(".mark").getAttribute("d"), "");
});

pageTest("a finding leads to its layer and step, and names stay text", "a.html", async (page) => {
  await page.getByText("<img src=x> had 3 NaN.").click();
  assert.equal(await page.locator("#layer h2").textContent(), `${oddName}.fc Linear`);
  assert.equal(hash(page).get("step"), "150");
  assert.deepEqual(await page.locator("#layer h3").allTextContents(), [
    "Output",
    "Gradient of the output",
    "Parameter weight",
    "Gradient of weight",
  ]);
  await moveTo(page, plot(page, "std", 3), 0.4);
  const value = recorded({
    path: `${oddName}.fc`,
    field: "weight/std",
    direction: "backward",
    step: 80,
  });
  assert.equal(await tip(page), `step 80\n${value}`);
  await moveTo(page, plot(page, "histogram"), 0.4, 0.48);
  assert.match(
    await tip(page),
    new RegExp(
      `1 of ${recorded({ path: `${oddName}.fc`, field: "count", step: 80 })} values are zero`,
    ),
  );
  assert.equal(await page.locator("b, img").count(), 0);
  await page.goBack();
  await page.locator("#overview").waitFor();
});

pageTest("all charts zoom together, and the address keeps the view", "a.html", async (page) => {
  await moveTo(page, plot(page, "loss"), 0.302);
  await page.mouse.down();
  await moveTo(page, plot(page, "loss"), 0.398);
  await page.mouse.up();
  const line = () => plot(page, "loss").locator(".line").first().getAttribute("d");
  const plain = await line();
  await page.getByLabel("Log scale").check();
  await page.getByLabel("Smoothing").fill("0.8");
  const logarithmic = await line();
  assert.notEqual(logarithmic, plain);
  await page.reload();
  assert.deepEqual(Object.fromEntries(hash(page)), {
    from: "60",
    to: "80",
    log: "true",
    smooth: "0.8",
  });
  assert.equal(await line(), logarithmic);
  assert.equal(await plot(page, "loss").locator(".smooth").count(), 1);
  await moveTo(page, plot(page, oddName), 0);
  assert.equal(await tip(page), `step 60\n${-1 / 61}`);
});

pageTest("it works by keyboard", "a.html#from=x&view=none", async (page) => {
  await plot(page, "loss").locator("svg").first().waitFor();
  await plot(page, "loss").focus();
  for (const key of ["ArrowRight", "ArrowRight", "ArrowRight"]) await page.keyboard.press(key);
  assert.match(await tip(page), /^step 2\n/);
  await page.keyboard.press("+");
  assert.equal(hash(page).get("to"), "52");
  await page.keyboard.press("/");
  for (const key of ["ArrowDown", "ArrowDown", "ArrowLeft"]) await page.keyboard.press(key);
  assert.equal(await page.locator("#tree a:visible").count(), 6);
  await page.keyboard.press("Enter");
  assert.equal(await page.locator("#layer h3").first().textContent(), "::relu: Output");
  await page.keyboard.press("/");
  await page.keyboard.type(" LAYERNORM  block0");
  assert.equal(await page.locator("#tree a").count(), 1);
  await page.locator("#tree a .line").waitFor({ state: "attached" });
  await page.keyboard.press("Enter");
  assert.equal(hash(page).get("layer"), "block0.norm");
});

pageTest(
  "all layers show in the order in which they ran",
  "a.html#view=flow&step=71",
  async (page) => {
    const rows = page.locator("a.signal");
    const names = await rows.locator("> span").evaluateAll((all) => all.map((each) => each.title));
    assert.deepEqual(names.slice(2), [
      `${oddName}.fc`,
      "block0.act",
      "block0.norm",
      "block0.fc",
      "block0::relu",
      "block0::relu",
    ]);
    const spike = recorded({ path: "block0.fc", field: "std", step: 70 });
    assert.equal(await rows.nth(5).locator(".level").first().getAttribute("title"), String(spike));
  },
);

pageTest("runs overlay, with what differs", "both.html", async (page) => {
  assert.deepEqual(await page.locator(".words td").allTextContents(), [
    "optimizer.lr",
    "0.1",
    "0.2",
  ]);
  await page.getByText("first diverge at train step 120").click();
  await moveTo(page, plot(page, "mean"), 0.9);
  const [, a, b] = (await tip(page)).match(/a: (\S+)\nb: (\S+)/);
  assert.ok(Math.abs(b / a - 1.5) < 1e-12);
});

pageTest(
  "it fits a phone, in the dark",
  "both.html",
  async (page) => {
    for (const view of ["Layers", "All layers", "Table", "Overview"]) {
      await page.locator("nav").getByText(view, { exact: true }).click();
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, view);
    }
    const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(await paper(), "rgb(20, 23, 28)");
    await page.getByLabel("Theme").selectOption("light");
    assert.equal(await paper(), "rgb(255, 255, 255)");
  },
  { viewport: { width: 360, height: 700 }, colorScheme: "dark" },
);

pageTest(
  "without scripts it has the findings and the table",
  "a.html",
  async (page) => {
    assert.ok(await page.getByText("had 3 NaN").isVisible());
    assert.ok(await page.getByText(`${oddName}.fc.weight`).isVisible());
    assert.equal(await page.locator("#thinned").textContent(), "");
  },
  { javaScriptEnabled: false },
);

const largePage = () => {
  make("--layers=1000", "--steps=100000", "--every=2500", "large.ttrec");
  report("--out=large.html", "large.ttrec");
  return "large.html#view=layers&layer=block0.fc";
};
pageTest("a large record is thinned to 10 MB, and keeps its spikes", largePage, async (page) => {
  assert.ok(Buffer.byteLength(read("large.html")) <= 1e7);
  assert.match(await page.locator("#thinned").innerText(), /thinned/);
  await moveTo(page, plot(page, "std"), 0.35, 0.1);
  assert.match(await tip(page), /^step 35000\n1\d{3}\./);
  await page.getByText("Overview").click();
  await moveTo(page, plot(page, "loss"), 0.35, 0.08);
  assert.match(await tip(page), /^step 35000\ntrain: 7.25\n/);
});
