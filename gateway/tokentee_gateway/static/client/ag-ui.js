// Lets AG-UI's HttpAgent join the run that its thread has on a gateway.

const idsIn = (event) => [event.messageId, event.parentMessageId, event.toolCallId].filter(Boolean);

export function joinable(HttpAgent) {
  return class extends HttpAgent {
    /** A run comes again from its start, and HttpAgent would add that to the part of each message that it has. */
    connectAgent(parameters, subscriber) {
      const seen = new Set();
      const forgetReplayed = this.subscribe({
        onEvent({ event, messages }) {
          const begins = /^(TEXT_MESSAGE|REASONING_MESSAGE|TOOL_CALL)_(START|CHUNK|RESULT)$/.test(event.type);
          const fresh = begins ? idsIn(event).filter((id) => !seen.has(id) && seen.add(id)) : [];
          const isReplayed = ({ id, toolCalls }) =>
            fresh.includes(id) || (!seen.has(id) && toolCalls?.some((call) => fresh.includes(call.id)));
          if (messages.some(isReplayed)) return { messages: messages.filter((message) => !isReplayed(message)) };
        },
      });
      this.abortController = parameters?.abortController ?? new AbortController();
      return super.connectAgent(parameters, subscriber).finally(forgetReplayed.unsubscribe);
    }

    connect(input) {
      const url = `${this.url.replace(/\/$/, "")}/${encodeURIComponent(input.threadId)}/stream`;
      const fetch = async (_, { body, ...init }) => {
        const response = await this.fetch(url, { ...init, method: "GET" });
        return response.status === 204 ? new Response("") : response;
      };
      return this.run.call(Object.create(this, { fetch: { value: fetch } }), input);
    }
  };
}
