// Prints the typed answer of a tool loop. The arguments are the provider and the way to call it.
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { Output, generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const models = {
  responses: openai("auto"),
  chat: openai.chat("auto"),
  messages: anthropic("claude-sonnet-4-5"),
  unknown: anthropic("auto"),
};
const lookup = tool({
  description: "Looks a key up.",
  inputSchema: z.object({ key: z.string() }),
  execute: async ({ key }) => key.toUpperCase(),
});
const output = Output.object({ schema: z.object({ found: z.string(), count: z.number().int() }) });

for (const [name, prompt] of Object.entries(JSON.parse(process.argv[2]))) {
  const [api, way] = name.split("-");
  const asked = { model: models[api], prompt, tools: { lookup }, output, stopWhen: stepCountIs(5) };
  const result = way === "stream" ? streamText(asked) : await generateText(asked);
  console.log(JSON.stringify({ name, answer: await result.output }));
}
