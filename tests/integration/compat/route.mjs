// A chat route as a Next.js app would write it, with a tool that runs on the server. Arguments: its port, the model's URL.
import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, stepCountIs, streamText, tool } from "ai-7";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { z } from "zod";

const [port, baseURL] = process.argv.slice(2);
const model = createOpenAI({ baseURL, apiKey: "unused" }).chat("m");
const tide = tool({ inputSchema: z.object({ port: z.string() }), execute: async () => "noon" });

createServer(async (request, response) => {
  const { messages } = await json(request), hungUp = new AbortController();
  response.on("close", () => hungUp.abort());
  const result = streamText({
    model,
    messages: await convertToModelMessages(messages),
    tools: { tide, weather: tool({ inputSchema: z.object({}) }) },
    stopWhen: stepCountIs(5),
    abortSignal: hungUp.signal,
  });
  result.pipeUIMessageStreamToResponse(response);
}).listen(port, "127.0.0.1");
