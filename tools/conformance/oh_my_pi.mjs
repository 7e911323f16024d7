// Drives oh-my-pi's Cursor provider, inside its own watchdog, which gets the kit's timeouts.
import { streamCursor } from "./node_modules/@oh-my-pi/pi-ai/src/providers/register-builtins.ts";

const { env } = process;
const model = {
  id: "default",
  name: "Auto",
  api: "cursor-agent",
  provider: "cursor",
  baseUrl: env.CURSOR_API_URL,
  input: ["text"],
  cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
  contextWindow: 200_000,
  maxTokens: 64_000,
};
const messages = [{ role: "user", content: await Bun.stdin.text(), timestamp: Date.now() }];
const options = {
  apiKey: env.CURSOR_ACCESS_TOKEN,
  streamIdleTimeoutMs: 1000 * env.CARET_BRIDGE_PROGRESS_TIMEOUT,
  streamFirstEventTimeoutMs: 1000 * env.CARET_BRIDGE_FIRST_PROGRESS_TIMEOUT,
};
let answer = "";
let thoughts = "";
let status = 1;
for await (const event of streamCursor(model, { messages }, options)) {
  if (event.type === "text_delta") answer += event.delta;
  if (event.type === "thinking_delta") thoughts += event.delta;
  if (event.type === "done") status = 0;
  if (event.type === "error") console.error(event.error.errorMessage);
}
// Its user can see the thinking, so that counts where there is no text.
process.stdout.write(answer || thoughts, () => process.exit(status));
