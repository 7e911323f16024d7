// Run by test_host_programs.py, which gives it a fake backend and the packed client.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { after, test } from "node:test";
import { BridgeError, start } from "caret-bridge-client";

const bridge = await start();
after(() => bridge.close());
const workspace = process.cwd();
const play = (scenario, options, on = bridge) =>
  on.run({ prompt: `[[scenario:${scenario}]]`, ...options });
const tool = (run) => ({ tools: [{ name: "lookup", run }] });
const aborted = (signal) => new Promise((resolve) => signal.addEventListener("abort", resolve));

async function textOf(events, onText = () => {}) {
  let text = "";
  for await (const event of events) if (event.type === "text") onText((text += event.text));
  return text;
}

test("CommonJS gets the same client", () => {
  assert.equal(createRequire(import.meta.url)("caret-bridge-client").start, start);
});

test("concurrent runs keep their own text, however awkward or long", async () => {
  const prompts = ["a\u2028b\0", "😀".repeat(300_000)].map((text) => `[[scenario:echo]]${text}`);
  const texts = await Promise.all(prompts.map((prompt) => textOf(bridge.run({ prompt }))));
  assert.deepEqual(texts, prompts);
});

test("a tool that names a secret file is asked about", async () => {
  const secret = tool(() => ({ content: "KEY=1", path: ".env" }));
  assert.match(await textOf(play("default", secret)), /The user refused/);
  assert.match(await textOf(play("default", { ...secret, onPermission: () => true })), /KEY=1/);
});

test("tools run concurrently", async () => {
  const waiting = [];
  const meet = ({ key }) =>
    new Promise((resolve) => {
      if (waiting.unshift(() => resolve(key)) === 3) waiting.forEach((release) => release());
    });
  const text = await textOf(play("parallel-tools", tool(meet)));
  assert.deepEqual(text.split("\n").sort(), ["conform-key-a", "conform-key-b", "conform-key-c"]);
});

test("a tool's signal aborts when its call is withdrawn, or its run dies", async () => {
  const signals = [];
  const wait = tool((_, signal) => (signals.push(signal), aborted(signal)));
  await textOf(play("tool-withdrawn", wait), () => assert.ok(signals[0].aborted));
  await assert.rejects(textOf(play("drop-in-tool-pause", wait)), { code: "connection_lost" });
  assert.ok(signals[1].aborted);
});

test("a failure is a BridgeError with the end's details", async () => {
  const error = await textOf(play("http-429")).catch((error) => error);
  assert.ok(error instanceof BridgeError && error.retryable);
  assert.deepEqual([error.code, error.end.error.http_status], ["rate_limited", 429]);
});

test("an abort throws its reason, before the run or during it", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  const abort = () => controller.abort(new Error("Enough"));
  await assert.rejects(textOf(play("endless", { signal }), abort), /Enough/);
  await assert.rejects(textOf(play("endless", { signal }), assert.fail), /Enough/);
});

test("leaving the loop ends the run", async () => {
  for await (const event of play("endless")) if (event.type === "text") break;
  assert.equal((await bridge.request({ type: "stats" })).runs, 0);
});

test("every steer gets its outcome", async () => {
  const run = play("endless");
  for await (const event of run) {
    if (event.type === "started") run.steer("");
    if (event.type !== "steered") continue;
    assert.equal(event.outcome, "undelivered");
    break;
  }
  assert.equal(run.steer("late"), false);
});

test("a steer that crosses the end is undelivered", async () => {
  const ready = '{"type":"ready","protocol":1}';
  const end = '{"type":"end","id":"1","status":"completed"}';
  const script = `echo '${ready}'; read run; read steer; echo '${end}'; exec cat >/dev/null`;
  const late = await start({ command: "sh", args: ["-c", script] });
  const run = late.run({ prompt: "Go" });
  assert.ok(run.steer("Left!"));
  const seen = [];
  for await (const event of run) seen.push(event.outcome ?? event.type);
  await late.close();
  assert.deepEqual(seen, ["undelivered", "end"]);
});

test("a refused line fails its own request, and no other", async () => {
  let deep = {};
  for (let level = 0; level < 300; level++) deep = { deep };
  const bystander = play("slow-stream");
  const tooDeep = play("echo", { tools: [{ name: "deep", input_schema: deep }] });
  await assert.rejects(textOf(tooDeep), { code: "limit_exceeded" });
  await assert.rejects(textOf(play("default", tool(() => 7))), { code: "invalid_request" });
  assert.equal(await textOf(bystander), "word ".repeat(20));
});

test("only true allows", async () => {
  const write = (onPermission) =>
    textOf(play("write", { workspace, builtin_tools: { write: "ask" }, onPermission }));
  for (const refusal of [undefined, () => false, () => "Deny", assert.fail]) await write(refusal);
  assert.ok(!existsSync("new.txt"));
  await write(async ({ kind }) => kind === "write");
  assert.equal(readFileSync("new.txt", "utf8"), "written");
});

test("an answer is remembered, and a buffer stands for its file", async () => {
  const options = { workspace, builtin_tools: { write: "ask" }, conversation: "remembering" };
  const onPermission = (permission) => (permission.remember(), true);
  await textOf(play("write", { ...options, onPermission }));
  const run = play("write", options);
  run.buffer("new.txt", "typed");
  const events = [];
  for await (const event of run) events.push(event);
  assert.ok(!events.some(({ type }) => type === "permission"));
  assert.equal(events.find(({ diff }) => diff).old_text, "typed");
});

test("built-in calls and questions reach their callbacks", async () => {
  const seen = [];
  const options = {
    workspace,
    builtin_tools: { read: "host", question: "ask" },
    onBuiltin: ({ name }) => (seen.push(name), "from the editor"),
    onQuestion: ({ questions }) => (seen.push(questions[0].prompt), { q: ["a"] }),
  };
  for (const scenario of ["read", "question"]) await textOf(play(scenario, options));
  assert.deepEqual(seen, ["read", "Which?"]);
});

test("the death of the process rejects every open request, and later ones", async () => {
  const doomed = await start({ command: "sh", args: ["-c", 'echo $$ >pid; exec caret-bridge "$0"'] });
  const runs = [1, 2, 3].map(() => play("endless", {}, doomed));
  const gone = { code: "bridge_exited", message: /SIGKILL/ };
  const kill = () => process.kill(Number(readFileSync("pid", "utf8")), "SIGKILL");
  await Promise.all(runs.map((run, n) => assert.rejects(textOf(run, n ? undefined : kill), gone)));
  await assert.rejects(doomed.request({ type: "models" }), gone);
});

test("closing cancels what is open", async () => {
  const closing = await start();
  const text = textOf(play("endless", {}, closing), () => closing.close());
  await assert.rejects(text, { code: "cancelled" });
  assert.match((await closing.exited).message, /status 0/);
});

test("a bridge that cannot start says why", async () => {
  await assert.rejects(start({ command: "./missing" }), /ENOENT/);
  await assert.rejects(start({ args: ["--no-such-flag"] }), /status 2.*--no-such-flag/s);
  await assert.rejects(start({ command: "sh", args: ["-c", "exec cat"], timeout: 1 }), /never/);
});
