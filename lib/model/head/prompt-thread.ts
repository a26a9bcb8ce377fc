// Encoding cannot be paused, and a long prompt takes seconds. On this thread it holds up no sequence's tokens.
import { serveThread } from '../../threads/serve.js';
import { type EncodeOptions, loadTokenizer } from '../text/index.js';
import type { ChatMessage, Checkpoint } from '../types.js';

export interface PromptControl {
  encode(prompt: string | readonly ChatMessage[], options: EncodeOptions): number[];
}

export default serveThread(async (checkpoint: Checkpoint): Promise<PromptControl> => {
  const tokenizer = await loadTokenizer(checkpoint);
  return { encode: (prompt, options) => tokenizer.encode(prompt, options) };
});
