import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import OpenAI from "openai";

const client = new OpenAI();
const tools = ["find", "refund"].map((name) => ({ type: "function" as const, function: { name } }));

async function answer(input: string) {
  const content: string = input; // QUESTION
  const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: "user", content }];
  for (;;) {
    const options = { model: "gpt-4o-mini", stream_options: { include_usage: true } };
    const message = await client.chat.completions.stream({ ...options, messages, tools }).finalMessage();
    if (!message.tool_calls?.length) return message.content;
    messages.push(message);
    for (const { id } of message.tool_calls) {
      messages.push({ role: "tool", tool_call_id: id, content: "A1 is shipped" });
    }
  }
}

createServer(async (request, response) => {
  const { input } = (await json(request)) as { input: string };
  response.end(JSON.stringify(await answer(input)));
}).listen(Number(process.env.PORT), "127.0.0.1");
