// A host with no dependencies. It waits for three calls, and answers them out of order.
// Usage: node parallel_host.mjs COMMAND [ARGUMENT...]
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const [command, ...flags] = process.argv.slice(2);
const bridge = spawn(command, [...flags, "--watch-stdin"], { stdio: ["pipe", "pipe", "inherit"] });
const send = (message) => bridge.stdin.write(JSON.stringify(message) + "\n");

const calls = [];
let text = "";
for await (const line of createInterface({ input: bridge.stdout })) {
  const event = JSON.parse(line);
  if (event.type === "ready") {
    send({ type: "run", id: "1", prompt: "Weather?", tools: [{ name: "weather" }] });
  } else if (event.type === "text") {
    text += event.text;
  } else if (event.type === "tool_call" && calls.push(event) === 3) {
    for (const { call, arguments: args } of [calls[2], calls[0], calls[1]]) {
      send({ type: "tool_result", id: "1", call, content: `${args.city}/${args.days}` });
    }
  } else if (event.type === "end") {
    console.log(JSON.stringify({ text, end: event }));
    bridge.stdin.end();
  }
}
