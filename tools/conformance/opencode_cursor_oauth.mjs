// Drives opencode-cursor-oauth: streamed chat completions through its proxy, as opencode makes.
import { startProxy, stopProxy } from "./package/dist/proxy.js";

const token = async () => process.env.CURSOR_ACCESS_TOKEN;
const port = await startProxy(token, [{ id: "default", name: "Auto" }]);
const messages = [{ role: "user", content: await Bun.stdin.text() }];
let answer = "";
let thoughts = "";
let status = 1;

/** Makes one request, and gives the tool calls in its response. */
async function complete() {
  const response = await fetch(`http://127.0.0.1:${port}/v1/chat/completions`, {
    method: "POST",
    body: JSON.stringify({ model: "default", stream: true, messages }),
  });
  const body = await response.text();
  if (!response.ok) throw new Error(body);
  const calls = [];
  for (const line of body.split("\n").filter((line) => line.startsWith("data: {"))) {
    const { choices, error } = JSON.parse(line.slice(6));
    if (error) throw new Error(error.message);
    answer += choices[0]?.delta.content ?? "";
    thoughts += choices[0]?.delta.reasoning_content ?? "";
    calls.push(...(choices[0]?.delta.tool_calls ?? []));
    if (choices[0]?.finish_reason === "stop") status = 0;
  }
  return calls;
}

try {
  for (let calls; (calls = await complete()).length; ) {
    messages.push({ role: "assistant", content: null, tool_calls: calls });
    for (const { id } of calls) {
      messages.push({ role: "tool", tool_call_id: id, content: "There is no such tool." });
    }
  }
} catch (error) {
  console.error(error.message);
  status = 1;
}
stopProxy();
// Its user can see the thinking, so that counts where there is no text.
process.stdout.write(answer || thoughts, () => process.exit(status));
