// Encoding cannot be paused, and a long prompt takes seconds. On this thread it holds up no sequence's tokens.
import { serveThread } from '../../threads/serve.js';
import { loadTokenizer } from '../text/index.js';
import type { ChatMessage, Checkpoint } from '../types.js';

export interface PromptControl {
  encode(prompt: string | readonly ChatMessage[], raw: boolean): number[];
}

export default serveThread(async (checkpoint: Checkpoint): Promise<PromptControl> => {
  const tokenizer = await loadTokenizer(checkpoint);
  return { encode: (prompt, raw) => tokenizer.encode(prompt, { raw }) };
});
