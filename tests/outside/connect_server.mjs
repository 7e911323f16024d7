// Our schema, served over TLS by connect-node: a Connect and HTTP/2 stack that we did not write.
// Usage: node connect_server.mjs DESCRIPTOR_SET CERTIFICATE_AND_KEY
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { createFileRegistry, fromBinary, fromJson, toBinary, toJson } from "@bufbuild/protobuf";
import { FileDescriptorSetSchema, ValueSchema } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError } from "@connectrpc/connect";
import { connectNodeAdapter } from "@connectrpc/connect-node";

const [descriptors, pem] = process.argv.slice(2).map((path) => readFileSync(path));
const registry = createFileRegistry(fromBinary(FileDescriptorSetSchema, descriptors));

const wrap = (kind, value) => ({ message: { case: kind, value } });
const update = (kind, value) => wrap("interactionUpdate", wrap(kind, value));
const text = (words) => update("textDelta", { text: Buffer.from(words) });
const exec = (id, kind, value) => wrap("execServerMessage", { id, ...wrap(kind, value) });
const value = (json) => toBinary(ValueSchema, fromJson(ValueSchema, json));

let session;

async function* run(requests, context) {
  const incoming = requests[Symbol.asyncIterator]();
  async function next(kind) {
    for (;;) {
      const { value: received, done } = await incoming.next();
      if (done) throw new ConnectError("the client half-closed", Code.FailedPrecondition);
      if (received.message.case === kind) return received.message.value;
    }
  }
  const request = await next("runRequest");
  const prompt = request.action.action.value.userMessage.text;
  if (prompt === "fail") {
    yield text("So far");
    const schema = registry.getMessage("caret_bridge.ErrorDetails");
    const details = fromJson(schema, { details: { title: "Usage limit reached" } });
    const error = new ConnectError("Error", Code.ResourceExhausted);
    error.details = [{ type: "aiserver.v1.ErrorDetails", value: toBinary(schema, details) }];
    throw error;
  }
  if (prompt === "goaway") {
    yield text("before ");
    session.close();
    await new Promise((resolve) => setTimeout(resolve, 100));
    yield text("after");
  } else if (prompt === "gzip") {
    yield text(context.requestHeader.get("connect-accept-encoding").repeat(100_000));
  } else if (prompt === "schema") {
    yield text(JSON.stringify(toJson(ValueSchema, fromBinary(ValueSchema, request.mcpTools.mcpTools[0].inputSchema))));
  } else {
    yield exec(0, "requestContextArgs", {});
    await next("execClientMessage");
    const cities = ["Oslo", "Lima", "Pune"];
    for (const [index, city] of cities.entries()) {
      const args = { city: value(city), days: value(index + 1) };
      yield exec(index + 1, "mcpArgs", { toolName: "weather", args });
    }
    for (const _ of cities) {
      const { id, message } = await next("execClientMessage");
      yield text(`${cities[id - 1]}=${message.value.result.value.content[0].content.value.text};`);
    }
  }
  yield update("turnEnded", { outputTokens: 7n });
}

const adapter = connectNodeAdapter({
  routes: (router) =>
    router.service(registry.getService("caret_bridge.AgentService"), {
      run,
      getUsableModels: () => ({ models: [{ modelId: "node-1", displayName: "Node One" }] }),
    }),
});

const server = createSecureServer({ cert: pem, key: pem }, (request, response) => {
  // The service's package is agent.v1, and our schema's is our own.
  const url = request.url.replace("/agent.v1.", "/caret_bridge.");
  Object.defineProperty(request, "url", { value: url });
  session = request.stream.session;
  adapter(request, response);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();
