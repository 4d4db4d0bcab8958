// Turns a conversation into the request body that each kind of upstream takes.

const turns = (earlier, prompt, assistant = "assistant") => [
  ...earlier.flatMap(({ metadata, text }) => [
    { role: "user", content: metadata.prompt },
    { role: assistant, content: text },
  ]),
  { role: "user", content: prompt },
];

const BODIES = {
  responses: (earlier, prompt) => ({ input: turns(earlier, prompt) }),
  anthropic: (earlier, prompt) => ({ max_tokens: 4096, messages: turns(earlier, prompt) }),
  gemini: (earlier, prompt) => ({
    contents: turns(earlier, prompt, "model").map(({ role, content }) => ({ role, parts: [{ text: content }] })),
  }),
  // Dify keeps the history itself.
  dify: (earlier, prompt, upstream) => ({
    query: prompt,
    inputs: {},
    user: "tokentee-console",
    conversation_id: earlier.findLast(({ metadata, providerData }) =>
      metadata.upstream === upstream && providerData?.conversationId)?.providerData.conversationId,
  }),
};
const chatBody = (earlier, prompt) => ({ messages: turns(earlier, prompt) });

export const takesModel = (kind) => kind !== "dify";

/** `bubbles` are the chat so far. Those without a question and some answer are left out of the history. */
export function requestFor({ name, kind }, model, bubbles, prompt) {
  const earlier = bubbles.filter(({ metadata, text }) => typeof metadata?.prompt === "string" && text.trim());
  return { ...(model && takesModel(kind) && { model }), ...(BODIES[kind] ?? chatBody)(earlier, prompt, name) };
}
