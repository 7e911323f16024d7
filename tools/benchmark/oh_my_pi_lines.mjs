// oh-my-pi's Cursor provider behind the bridge's lines. It keeps its conversations in memory.
import { streamCursor } from "./node_modules/@oh-my-pi/pi-ai/src/providers/cursor.ts";

const { CURSOR_API_URL: baseUrl, CURSOR_ACCESS_TOKEN: apiKey } = process.env;
const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
const model = { id: "default", name: "Auto", api: "cursor-agent", provider: "cursor", baseUrl, input: ["text"], cost };
const say = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);
const histories = new Map();
const openCalls = new Map();

async function run({ id, prompt, conversation, tools = [] }) {
  const messages = [...(histories.get(conversation) ?? []), { role: "user", content: prompt, timestamp: Date.now() }];
  const results = [];
  async function mcp({ toolCallId, toolName, args }) {
    say({ type: "tool_call", id, call: toolCallId, name: toolName, arguments: args });
    const text = await new Promise((resolve) => openCalls.set(toolCallId, resolve));
    openCalls.delete(toolCallId);
    const content = [{ type: "text", text }];
    results.push({ role: "toolResult", toolCallId, toolName, content, isError: false, timestamp: Date.now() });
    return results.at(-1);
  }
  const context = { messages, tools: tools.map(({ input_schema, ...tool }) => ({ ...tool, parameters: input_schema })) };
  let status = "no end";
  for await (const event of streamCursor(model, context, { apiKey, conversationId: conversation, execHandlers: { mcp } })) {
    if (event.type === "text_delta") say({ type: "text", id, text: event.delta });
    if (event.type === "error") status = event.error.errorMessage;
    if (event.type === "done") {
      status = "completed";
      if (conversation) histories.set(conversation, [...messages, event.message, ...results]);
    }
  }
  say({ type: "end", id, status });
}

say({ type: "ready" });
for await (const text of console) {
  const line = JSON.parse(text || "{}");
  if (line.type === "run") run(line);
  if (line.type === "tool_result") openCalls.get(line.call)(line.content);
}
