import { noCounts } from '#lib/swarm/client/counts.js';

/** A model that thinks between tags, and writes calls as Hermes does. */
const REPLY = { calls: 'hermes', thought: { open: '<think>', close: '</think>' }, start: 'turn' };

/**
 * A client whose every generation is the next of `scripts`: what a real swarm does too seldom, or too slowly. A script
 * gives the pieces of text, one for each token. `asked` has each prompt, with the options that came with it.
 */
export function scripted(...scripts) {
  const client = {
    runs: 0,
    asked: [],
    checkpoint: { config: { contextTokens: 4096, vocabSize: 256 }, samplingDefaults: {} },
    contextTokens: 4096,
    missingBlocks: () => [],
    gauges: async () => ({}),
    encode: async (source, { signal: _signal, raw: _raw, ...chat }) => ({ ids: [1, 2, 3], source, chat, reply: REPLY }),
    generate: ({ source, chat }, options) => ({
      logprobs: [],
      result: { text: '', tokenIds: [], ...noCounts(), reusedTokens: 1 },
      get tokenCount() {
        return this.result.tokenIds.length;
      },
      async *[Symbol.asyncIterator]() {
        const { result } = this;
        client.asked.push({ messages: source, ...chat, options });
        options.onOpen();
        for await (const piece of scripts[Math.min(client.runs++, scripts.length - 1)](options)) {
          if (result.tokenIds.length === options.maxTokens) return void (result.finishReason = 'length');
          result.text += piece;
          result.tokenIds.push(0);
          yield piece;
        }
        result.finishReason = 'stop';
      },
    }),
  };
  return client;
}

/** A script that gives `text` three characters at a time. */
export const says = (text) => () => text.match(/[^]{1,3}/g);

export const WEATHER = {
  name: 'weather',
  description: 'Tells the weather',
  parameters: { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] },
};

const call = (city) => `<tool_call>\n{"name": "weather", "arguments": {"city": "${city}"}}\n</tool_call>`;

/** Thoughts, text and two calls. */
export const TWO_CALLS = `<think>\nTwo cities.\n</think>\n\nLet me look.\n${call('Oslo')}\n${call('Lima')}`;

/** The conversation after `TWO_CALLS` and its results, as every API must hand it to the template. */
export const afterTwoCalls = ([first, second]) => [
  { role: 'system', content: 'Be brief.' },
  { role: 'user', content: 'Oslo or Lima?' },
  {
    role: 'assistant',
    content: 'Let me look.',
    reasoning: 'Two cities.',
    toolCalls: [
      { id: first, name: 'weather', arguments: { city: 'Oslo' } },
      { id: second, name: 'weather', arguments: { city: 'Lima' } },
    ],
  },
  { role: 'tool', content: 'snow', toolCallId: first },
  { role: 'tool', content: 'sun', toolCallId: second },
];

/** The messages of the last prompt, with each call's arguments parsed. */
export const lastMessages = ({ asked }) =>
  JSON.parse(JSON.stringify(asked.at(-1).messages), (key, value) => (key === 'arguments' ? JSON.parse(value) : value));
