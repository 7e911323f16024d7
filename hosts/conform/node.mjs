// Drives the Node client for the fault kit: caret-bridge conform -- node hosts/conform/node.mjs
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { start } from "../node/client.js";

// The kit's user.
async function allows({ title, detail }, signal) {
  if (`${title} ${detail}`.includes("slowly")) await setTimeout(2000, null, { signal });
  return !`${title} ${detail}`.includes("forbidden");
}
const picks = ({ questions }) =>
  Object.fromEntries(questions.map(({ id, options }) => [id, [options.at(-1).id]]));
let steer = process.env.CONFORM_STEER;

const prompt = await text(process.stdin);
const bridge = await start();
const run = bridge.run({
  prompt,
  workspace: process.cwd(),
  builtin_tools: { read: "allow", write: "ask", shell: "ask", plan: "ask", question: "ask" },
  tools: [{ name: "lookup", run: ({ key }) => `The value of ${key}` }],
  onPermission: allows,
  onQuestion: picks,
});
let thoughts = "";
try {
  for await (const event of run) {
    if (event.type === "text") process.stdout.write(event.text);
    if (event.type === "text" && steer) steer = void run.steer(steer);
    if (event.type === "thinking") thoughts += event.text;
    if (event.type === "tool_call" || event.type === "activity") thoughts = "";
    if (event.code === "answer_in_thinking") process.stdout.write(thoughts);
  }
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await bridge.close();
}
