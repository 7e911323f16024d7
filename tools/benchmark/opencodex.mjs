// opencodex's Cursor adapter behind the bridge's lines. It ends a turn at a tool call, so it has none.
import { createCursorAdapter } from "./package/src/adapters/cursor.ts";
import { createTranslatorBudget } from "./package/src/lib/translator-budget.ts";
import { parseRequest } from "./package/src/responses/parser.ts";

const { CURSOR_API_URL: baseUrl, CURSOR_ACCESS_TOKEN: apiKey } = process.env;
const adapter = createCursorAdapter({ adapter: "cursor", baseUrl, apiKey });
const say = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);

async function run({ id, prompt }) {
  const request = parseRequest({ model: "default", input: prompt, stream: true });
  const translatorBudget = createTranslatorBudget();
  let status = "no end";
  await adapter.runTurn(request, { headers: new Headers(), translatorBudget }, (event) => {
    if (event.type === "text_delta") say({ type: "text", id, text: event.text });
    if (event.type === "done") status = "completed";
    if (event.type === "error") status = event.message;
  });
  translatorBudget.dispose();
  say({ type: "end", id, status });
}

say({ type: "ready" });
for await (const line of console) if (line) run(JSON.parse(line));
