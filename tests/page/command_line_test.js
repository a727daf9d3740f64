const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const { before, test } = require("node:test");
const { setTimeout } = require("node:timers/promises");
const { folder, jsonLines, make, oddName, programs, read, report } = require("./support.js");

before(() => {
  make("a/run.ttrec");
  make("--diverge_at=120", "b/other.ttrec");
});

test("the format follows the extension, and a missing folder is made", () => {
  const starts = {
    "x.HTML": "<!doctype",
    "x.csv": "step,phase",
    "x.jsonl": '{"step":0',
    "x.txt": "metric",
  };
  for (const [name, start] of Object.entries(starts)) {
    assert.equal(report(`--out=new/${name}`, "b/").status, 0);
    assert.ok(read(`new/${name}`).startsWith(start), name);
  }
  report("--format=csv", "--out=x.html", "a");
  assert.ok(read("x.html").startsWith("step,phase"));
});

test("JSON Lines hold what the CSV does, and the findings", () => {
  const lines = jsonLines(report("--format=jsonl", "a").stdout);
  assert.equal(lines.length, report("--format=csv", "a").stdout.split("\n").length - 1);
  assert.equal(lines.find((line) => line.finding).path, `${oddName}.fc`);
  assert.equal(
    lines.find((line) => line.step === 150 && line.field === "loss" && line.phase === "train")
      .value,
    "NaN",
  );
});

test("fields and the phase are obeyed by every format", () => {
  const values = (...flags) =>
    jsonLines(report("--format=jsonl", ...flags, "a").stdout).filter((line) => line.field);
  assert.deepEqual(
    [...new Set(values("--fields= mean, loss,").map((line) => line.field))],
    ["mean", "loss"],
  );
  assert.deepEqual(
    values("--validation").map((line) => line.step),
    [50, 100, 150, 200],
  );
  assert.doesNotMatch(report("--format=csv", "--fields=mean", "a").stdout, /std|loss/);
  assert.match(report("--fields=l2", "a").stdout, /^path +type +step +fwd l2 +bwd l2\n/);
  assert.match(report("--validation", "a").stdout, /block0.fc +Linear( +-){9}/);
  assert.match(report("--compare", "--validation", "a", "b").stdout, /validation step 150/);
  assert.match(report("--compare", "--fields=max", "a", "b").stdout, /step 120.*forward max/);
  for (const flags of [
    [],
    ["--format=csv"],
    ["--format=jsonl"],
    ["--format=html"],
    ["--compare", "b"],
  ]) {
    const { status, stderr } = report("--fields=maen", "a", ...flags);
    assert.equal(status, 2);
    assert.match(stderr, /'maen' is not recorded.*'mean'/);
  }
});

test("a flag that would do nothing is refused by name", () => {
  for (const flags of [
    ["--log_scale", "a"],
    ["--tolerance=0.1", "a"],
    ["--format=csv", "--compare", "a", "b"],
    ["--follow", "--compare", "a", "b"],
    ["--follow", "--format=html", "a"],
    ["--out=a/run.ttrec", "a"],
  ]) {
    const { status, stderr } = report(...flags);
    assert.equal(status, 2);
    assert.ok(stderr.includes(flags[0].split("=")[0]), stderr);
  }
});

test("the exit status tells of findings and of divergence", () => {
  for (const format of ["table", "html", "csv", "jsonl"]) {
    const status = (...flags) => report(`--format=${format}`, ...flags, "a").status;
    assert.equal(status(), 0);
    assert.equal(status("--fail_on_findings"), 1);
    assert.equal(status("--fail_on_findings", "--steps=:150"), 0);
    assert.equal(status("--fail_on_findings", "--select=ReLU"), 0);
  }
  assert.equal(report("--compare", "--out=verdict.txt", "a", "b").status, 1);
  assert.match(read("verdict.txt"), /step 120/);
  assert.equal(report("--compare", "--tolerance=0.5", "a", "b").status, 0);
});

async function until(condition) {
  while (!condition()) await setTimeout(50);
}

for (const ending of ["ends", "is killed"]) {
  test(`--follow shows a run as it goes, and stops when it ${ending}`, {
    timeout: 120000,
  }, async () => {
    const writer = spawn(programs.make, ["--wait", `${ending}/run.ttrec`], { cwd: folder });
    await once(writer.stdout, "data");
    const outputs = ["csv", "html", "txt"].map((extension) => `${ending}/live.${extension}`);
    const exits = outputs.map((out) =>
      once(spawn(programs.report, ["--follow", `--out=${out}`, ending], { cwd: folder }), "exit"),
    );
    await until(() => outputs.every((out) => fs.existsSync(`${folder}/${out}`)));
    await until(() => read(outputs[0]).includes("\n100,train") && read(outputs[2]).includes("100"));
    if (ending === "ends") writer.stdin.end("\n");
    else writer.kill("SIGKILL");
    for (const exit of exits) assert.equal((await exit)[0], 0);
    assert.equal(read(outputs[0]), report("--format=csv", ending).stdout);
    assert.equal(read(outputs[2]), report(ending).stdout);
    assert.equal(read(outputs[0]).includes("\n199,train"), ending === "ends");
  });
}

test("a file that ends in the middle of a frame is read as far as it is whole", () => {
  fs.writeFileSync(
    `${folder}/cut.ttrec`,
    fs.readFileSync(`${folder}/a/run.ttrec`).subarray(0, 50000),
  );
  for (const flags of [[], ["--follow"], ["--format=jsonl"], ["--format=html"]]) {
    const { status, stdout, stderr } = report(...flags, "cut.ttrec");
    assert.equal(status, 0);
    assert.match(stdout, /block0.fc/);
    assert.match(stderr, /ends in the middle/);
  }
});
