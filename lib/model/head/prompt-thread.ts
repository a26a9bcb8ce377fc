// Encoding cannot be paused, and a long prompt takes seconds. On this thread it holds up no sequence's tokens.
import { serveThread } from '../../threads/serve.js';
import { Guard } from '../engine/guard.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import { ggufVocabulary } from '../text/gguf.js';
import { type EncodeOptions, loadTokenizer } from '../text/index.js';
import type { Vocabulary } from '../text/vocabulary.js';
import type { ChatMessage, Checkpoint } from '../types.js';

export interface PromptControl {
  encode(prompt: string | readonly ChatMessage[], options: EncodeOptions): number[];
}

export interface PromptData {
  readonly checkpoint: Checkpoint;
  /** For a GGUF. */
  readonly native?: { readonly table: VocabularyTable; readonly guard: Int32Array };
}

/** The guard is held for one short text at a time, so the thread can be stopped within a prompt. */
async function nativeVocabulary({ checkpoint, native }: PromptData): Promise<Vocabulary | undefined> {
  if (!native) return undefined;
  const { table } = native;
  const guard = new Guard(native.guard);
  const { tokenize } = await guard.holdAsync(() => import('../engine/vocabulary.js'));
  return ggufVocabulary(checkpoint, table, (text) => guard.hold(() => tokenize(table.pointer, Buffer.from(text))));
}

export default serveThread(async (data: PromptData): Promise<PromptControl> => {
  const tokenizer = await loadTokenizer(data.checkpoint, await nativeVocabulary(data));
  return { encode: (prompt, options) => tokenizer.encode(prompt, options) };
});
