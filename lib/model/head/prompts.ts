import PQueue from 'p-queue';
import { noop, onAbort } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import type { Thread } from '../../threads/thread.js';
import { abortedError } from '../options.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import type { PromptControl } from './prompt-thread.js';
import { Service } from './service.js';

export type Prompt = string | readonly ChatMessage[];

/** Prose has about 4, and indented code about 6. Text with more is refused unread. */
const MAX_CHARACTERS_PER_TOKEN = 16;
const MAX_WAITING_CHARACTERS = 64 * MB;

function countCharacters(prompt: Prompt): number {
  if (typeof prompt === 'string') return prompt.length + 'user'.length;
  if (!Array.isArray(prompt)) throw invalid('prompt', 'a string or a list of messages', prompt);
  return prompt.reduce((sum: number, message: Partial<ChatMessage> | undefined, i) => {
    const { role, content } = message ?? {};
    if (typeof role === 'string' && typeof content === 'string')
      return sum + role.length + content.length + MAX_CHARACTERS_PER_TOKEN;
    throw invalid(`prompt[${i}]`, 'a message whose role and content are strings', message);
  }, 0);
}

/** Turns prompts into ids on a thread of their own, the shortest first. */
export class Prompts {
  readonly service: Service<PromptControl, Thread<PromptControl>>;
  readonly #checkpoint: Checkpoint;
  readonly #queue = new PQueue({ concurrency: 1 });
  #characters = 0;

  constructor(checkpoint: Checkpoint) {
    this.#checkpoint = checkpoint;
    const entry = new URL('./prompt-thread.js', import.meta.url);
    this.service = new Service<PromptControl, Thread<PromptControl>>(
      entry,
      () => ({ data: checkpoint }),
      (thread) => thread,
    );
  }

  /** Of the prompts that are waiting or being encoded. */
  get characters(): number {
    return this.#characters;
  }

  async encode(prompt: Prompt, raw: boolean, signal: AbortSignal | undefined): Promise<number[]> {
    const { contextTokens } = this.#checkpoint.config;
    const tooLong = (size: string): SepalError =>
      new SepalError('CONTEXT_EXCEEDED', `A prompt of ${size} leaves no room in a context of ${contextTokens} tokens`);
    const characters = countCharacters(prompt);
    if (prompt.length === 0) throw new SepalError('INVALID_ARGUMENT', 'The prompt is empty');
    if (characters > contextTokens * MAX_CHARACTERS_PER_TOKEN) throw tooLong(`about ${characters} characters`);
    if (this.#characters > 0 && this.#characters + characters > MAX_WAITING_CHARACTERS) {
      throw new SepalError('QUEUE_FULL', 'Too much text is waiting for the tokenizer', { retryAfterMs: 1000 });
    }

    const ids = await this.#inTurn(prompt, raw, characters, signal);
    if (ids.length >= contextTokens) throw tooLong(`${ids.length} tokens`);
    return ids;
  }

  /** The signal releases the caller at once. A prompt that is being encoded keeps its place until it is done. */
  #inTurn(prompt: Prompt, raw: boolean, characters: number, signal: AbortSignal | undefined): Promise<number[]> {
    return new Promise<number[]>((resolve, reject) => {
      if (signal?.aborted) throw abortedError('The prompt', signal);
      const unwatch = signal ? onAbort(signal, () => reject(abortedError('The prompt', signal))) : noop;
      const work = async (): Promise<number[]> => {
        try {
          return signal?.aborted ? [] : await (await this.service.client).call('encode', prompt, raw);
        } finally {
          this.#characters -= characters;
          unwatch();
        }
      };
      this.#characters += characters;
      this.#queue.add(work, { priority: -characters }).then(resolve, reject);
    });
  }
}
