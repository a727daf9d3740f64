// Runs the tools in a scratch folder, and opens pages in Chromium.

const { execSync, spawnSync } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { chromium } = require("playwright-core");

const folder = fs.mkdtempSync(path.join(os.tmpdir(), "torchtap-page-"));
process.on("exit", () => fs.rmSync(folder, { recursive: true }));
const programs = {
  make: path.resolve("bazel-bin/tests/page/make_record"),
  report: path.resolve("bazel-bin/tools/report"),
};
const runner =
  (program) =>
  (...flags) =>
    spawnSync(program, flags, { cwd: folder, encoding: "utf8", maxBuffer: 1e9 });

module.exports = {
  folder,
  programs,
  make: runner(programs.make),
  report: runner(programs.report),
  read: (name) => fs.readFileSync(path.join(folder, name), "utf8"),
  jsonLines: (text) =>
    text
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  oddName: '</script><b>&"{data}',
  launch: () =>
    chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() }),
};
