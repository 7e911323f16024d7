// The least service that all contenders accept. The fake backend checks every message, and would
// be the bottleneck here. The prompt says what to send: "BENCH COUNT SIZE INTERVAL_MS HOLD CALLS".
// A held stream ends when a line comes on stdin, so that streams can be measured while open.
import assert from "node:assert";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createSecureServer, createServer } from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";

const varint = (n) => (n < 128 ? [n] : [(n & 127) | 128, ...varint(n >>> 7)]);
const field = (number, bytes) =>
  Buffer.concat([Buffer.from([(number << 3) | 2, ...varint(bytes.length)]), bytes]);
const text = (number, words) => field(number, Buffer.from(words));
const integer = (number, value) => Buffer.from([number << 3, ...varint(value)]);

// The values at a path of field numbers. Clients send no fields of a fixed width on these paths.
function valuesAt(bytes, number, ...deeper) {
  let at = 0;
  const next = () => (bytes[at] < 128 ? bytes[at++] : (bytes[at++] & 127) + 128 * next());
  const found = [];
  while (at < bytes.length) {
    const [tag, size] = [next(), next()];
    const value = tag & 7 ? bytes.subarray(at, (at += size)) : size;
    if (tag >> 3 === number) found.push(value);
  }
  return deeper.length ? found.flatMap((value) => valuesAt(value, ...deeper)) : found;
}

function envelope(payload, flags = 0) {
  const head = Buffer.from([flags, 0, 0, 0, 0]);
  head.writeUInt32BE(payload.length, 1);
  return Buffer.concat([head, payload]);
}

const delta = (index, size) =>
  envelope(field(1, field(1, field(1, Buffer.alloc(size, `${index % 100000}.`.padStart(6, "0"))))));
const TAIL = Buffer.concat([envelope(field(1, field(14, Buffer.alloc(0)))), envelope(Buffer.from("{}"), 2)]);
const PACKED = 1000;
const held = new Set();
const conversations = new Set();

async function play(stream, count, size, interval, hold) {
  if (hold) held.add(stream);
  const step = interval ? 1 : PACKED;
  for (let start = 0; start < count && !stream.destroyed; start += step) {
    const batch = Array.from({ length: Math.min(step, count - start) }, (_, i) => delta(start + i, size));
    if (!stream.write(Buffer.concat(batch))) await once(stream, "drain");
    if (interval) await sleep(interval);
  }
  if (!hold) stream.end(TAIL);
}

// A turn of the real shape: it asks for the context and fetches the history that the request cites.
// Each step then has text, a tool call, 15 blobs of 1 KB and a checkpoint. That cites as many of them
// as the turn has messages, so that a client which rebuilds its history has as much to serve.
async function playTurn(stream, request, replies, count, size, calls) {
  let id = 0;
  const kv = (body) => envelope(field(4, Buffer.concat([integer(1, ++id), body])));
  const exec = (body) => envelope(field(2, Buffer.concat([integer(1, ++id), text(15, `e${id}`), body])));
  async function exchange(messages, ...path) {
    for (const message of messages) stream.write(message);
    const answers = [];
    while (answers.length < messages.length) answers.push(...valuesAt(await replies(), ...path));
    return answers;
  }
  const digest = (data) => createHash("sha256").update(data).digest();
  const roots = valuesAt(request, 1, 1, 1);
  const [conversation] = valuesAt(request, 1, 5).map(String);
  assert(!conversations.has(conversation) || roots.length > calls, "the history is missing");
  conversations.add(conversation);
  await exchange([exec(field(10, Buffer.alloc(0)))], 2, 10);
  const fetched = await exchange(roots.map((root) => kv(field(2, field(1, root)))), 3, 2, 1);
  assert.deepEqual(fetched.map(digest).sort(Buffer.compare), roots.toSorted(Buffer.compare));
  const perStep = count / (calls + 1);
  for (let step = 0; step <= calls; step++) {
    for (let n = 0; n < perStep; n++) stream.write(delta(step * perStep + n, size));
    if (step < calls) {
      const argument = field(2, Buffer.concat([text(1, "p0"), field(2, text(3, "src/main.py"))]));
      const call = Buffer.concat([text(1, "t0"), argument, text(3, randomUUID()), text(5, "t0")]);
      const [result] = await exchange([exec(field(11, call))], 2, 11);
      assert(result.includes("One line of a file."), "the tool's result is missing");
      const blobs = Array.from({ length: 15 }, () => Buffer.from(randomBytes(500).toString("hex")));
      const sets = blobs.map((blob) => kv(field(3, Buffer.concat([field(1, digest(blob)), field(2, blob)]))));
      assert((await exchange(sets, 3, 3)).every((error) => !error.length), "a blob was refused");
      roots.push(...blobs.slice(0, step ? 1 : 3).map(digest));
    }
    stream.write(envelope(field(3, Buffer.concat(roots.map((root) => field(1, root))))));
  }
  stream.end(TAIL);
}

// What the bridge looks up before its first run: the agent host, and the account's models.
const models = (number) => Buffer.concat(["default", "m"].map((id) => field(number, text(1, id))));
const ANSWERS = {
  GetServerConfig: (agentUrl) => JSON.stringify({ agentUrlConfig: { agentUrl } }),
  AvailableModels: () => models(2),
  GetUsableModels: () => models(1),
};

function answer(stream, headers) {
  const body = ANSWERS[headers[":path"].split("/").pop()];
  if (!body) return stream.respond({ ":status": 404 }, { endStream: true });
  stream.resume().on("end", () => {
    if (stream.destroyed) return;
    stream.respond({ ":status": 200, "content-type": headers["content-type"] });
    stream.end(body(`${headers[":scheme"]}://${headers[":authority"]}`));
  });
}

// Gives a function that waits for the client's next message.
function messagesOf(stream) {
  let bytes = Buffer.alloc(0);
  stream.on("data", (chunk) => (bytes = Buffer.concat([bytes, chunk])));
  return async () => {
    while (bytes.length < 5 || bytes.length < 5 + bytes.readUInt32BE(1)) await once(stream, "data");
    const message = bytes.subarray(5, 5 + bytes.readUInt32BE(1));
    bytes = bytes.subarray(5 + message.length);
    return message;
  };
}

async function serve(stream, headers) {
  stream.on("error", () => {});
  if (!headers[":path"].endsWith("/Run")) return answer(stream, headers);
  const next = messagesOf(stream);
  const request = await next();
  const [, ...numbers] = /BENCH (\d+) (\d+) (\d+) (\d+) (\d+)/.exec(request.toString("latin1"));
  const [count, size, interval, hold, calls] = numbers.map(Number);
  stream.respond({ ":status": 200, "content-type": "application/connect+proto" });
  await (calls ? playTurn(stream, request, next, count, size, calls) : play(stream, count, size, interval, hold));
}

const pem = readFileSync(process.argv[2]);
const options = { maxSessionMemory: 256, noDelay: true };
const servers = [createServer(options), createSecureServer({ ...options, cert: pem, key: pem })];
for (const server of servers) await once(server.on("stream", serve).listen(0, "127.0.0.1"), "listening");
console.log(servers.map((server) => server.address().port).join(" "));

process.stdin.on("end", () => process.exit());
process.stdin.on("data", () => {
  for (const stream of held) if (!stream.destroyed) stream.end(TAIL);
  held.clear();
});
