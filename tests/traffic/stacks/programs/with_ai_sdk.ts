// A command: the question on standard input, the answer on standard output.
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, tool } from "ai";
import { text } from "node:stream/consumers";
import { z } from "zod";

const inputSchema = z.object({ order: z.string() });
const tools = {
  find: tool({ inputSchema, execute: async ({ order }) => `${order} is shipped` }),
  refund: tool({ inputSchema, execute: async ({ order }) => `${order} is shipped back` }),
};

async function main() {
  const { input } = JSON.parse(await text(process.stdin));
  const prompt: string = input; // QUESTION
  const model = openai.chat("gpt-4o-mini");
  const result = await generateText({ model, tools, prompt, stopWhen: stepCountIs(3) });
  console.log(JSON.stringify(result.text));
}

main();
