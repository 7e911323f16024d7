// Drives opencode-cursor-oauth: one streamed chat completion through its proxy, as opencode makes.
import { startProxy, stopProxy } from "./package/dist/proxy.js";

const token = async () => process.env.CURSOR_ACCESS_TOKEN;
const port = await startProxy(token, [{ id: "default", name: "Auto" }]);
const messages = [{ role: "user", content: await Bun.stdin.text() }];
let answer = "";
let thoughts = "";
let status = 1;
try {
  const response = await fetch(`http://127.0.0.1:${port}/v1/chat/completions`, {
    method: "POST",
    body: JSON.stringify({ model: "default", stream: true, messages }),
  });
  const body = await response.text();
  if (!response.ok) throw new Error(body);
  for (const line of body.split("\n").filter((line) => line.startsWith("data: {"))) {
    const { choices, error } = JSON.parse(line.slice(6));
    if (error) throw new Error(error.message);
    answer += choices[0]?.delta.content ?? "";
    thoughts += choices[0]?.delta.reasoning_content ?? "";
    if (choices[0]?.finish_reason === "stop") status = 0;
  }
} catch (error) {
  console.error(error.message);
  status = 1;
}
stopProxy();
// Its user can see the thinking, so that counts where there is no text.
process.stdout.write(answer || thoughts, () => process.exit(status));
