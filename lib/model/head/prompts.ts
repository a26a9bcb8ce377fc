import PQueue from 'p-queue';
import { noop, onAbort } from '../../async.js';
import { invalid, SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { ownFile } from '../../own-file.js';
import type { Thread } from '../../threads/thread.js';
import { Guard } from '../engine/guard.js';
import type { VocabularyTable } from '../engine/vocabulary.js';
import { abortedError } from '../options.js';
import type { EncodeOptions } from '../text/index.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import type { PromptControl, PromptData } from './prompt-thread.js';
import { Service } from './supervisor.js';

export type Prompt = string | readonly ChatMessage[];

/** Prose has about 4, and indented code about 6. Text with more is refused unread. */
const MAX_CHARACTERS_PER_TOKEN = 16;
/** For each of the two threads. */
const MAX_WAITING_CHARACTERS = 64 * MB;
/** At worst, a run of one letter, this takes about a tenth of a second. */
const MAX_SHORT_CHARACTERS = 16_384;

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

type Tokenizer = Service<PromptControl, Thread<PromptControl>>;

/** The prompts of one thread, the shortest first. */
class Lane {
  /** Of the prompts that are waiting or being encoded. */
  characters = 0;
  readonly #queue = new PQueue({ concurrency: 1 });
  readonly #thread: () => Promise<Thread<PromptControl>>;

  constructor(thread: () => Promise<Thread<PromptControl>>) {
    this.#thread = thread;
  }

  /** The signal releases the caller at once. A prompt that is being encoded keeps its place until it is done. */
  encode(prompt: Prompt, how: EncodeOptions, characters: number, signal: AbortSignal | undefined): Promise<number[]> {
    return new Promise<number[]>((resolve, reject) => {
      if (this.characters > 0 && this.characters + characters > MAX_WAITING_CHARACTERS) {
        throw new SepalError('QUEUE_FULL', 'Too much text is waiting for the tokenizer', { retryAfterMs: 1000 });
      }
      if (signal?.aborted) throw abortedError('The prompt', signal);
      const unwatch = signal ? onAbort(signal, () => reject(abortedError('The prompt', signal))) : noop;
      const work = async (): Promise<number[]> => {
        try {
          return signal?.aborted ? [] : await (await this.#thread()).control.encode(prompt, how);
        } finally {
          this.characters -= characters;
          unwatch();
        }
      };
      this.characters += characters;
      this.#queue.add(work, { priority: -characters }).then(resolve, reject);
    });
  }
}

/** Turns prompts into ids. Encoding cannot be paused, so long ones have a second thread, started for the first. */
export class Prompts {
  /** It starts and supervises the thread for short prompts, and stops both. */
  readonly service: Pick<Tokenizer, 'supervisor' | 'start' | 'stop'>;
  readonly #checkpoint: Checkpoint;
  readonly #table: VocabularyTable | undefined;
  readonly #short: Lane;
  readonly #long = new Lane(() => this.#longThread());
  #forLong: Tokenizer | undefined;
  #stopped: SepalError | undefined;

  /** A GGUF's vocabulary must last until `service.stop` has resolved. */
  constructor(checkpoint: Checkpoint, table?: VocabularyTable) {
    this.#table = table;
    this.#checkpoint = checkpoint;
    const forShort = this.#tokenizer();
    this.#short = new Lane(() => forShort.client);
    this.service = {
      supervisor: forShort.supervisor,
      start: () => forShort.start(),
      stop: async (reason): Promise<void> => {
        this.#stopped ??= reason;
        await Promise.all([forShort.stop(reason), this.#forLong?.stop(reason)]);
      },
    };
  }

  /** Of the prompts that are waiting or being encoded. */
  get characters(): number {
    return this.#short.characters + this.#long.characters;
  }

  async encode(prompt: Prompt, how: EncodeOptions, signal: AbortSignal | undefined): Promise<number[]> {
    const { contextTokens } = this.#checkpoint.config;
    const tooLong = (size: string): SepalError =>
      new SepalError('CONTEXT_EXCEEDED', `A prompt of ${size} leaves no room in a context of ${contextTokens} tokens`);
    const characters = countCharacters(prompt);
    if (prompt.length === 0) throw new SepalError('INVALID_ARGUMENT', 'The prompt is empty');
    if (characters > contextTokens * MAX_CHARACTERS_PER_TOKEN) throw tooLong(`about ${characters} characters`);

    const lane = characters > MAX_SHORT_CHARACTERS ? this.#long : this.#short;
    const ids = await lane.encode(prompt, how, characters, signal);
    if (ids.length >= contextTokens) throw tooLong(`${ids.length} tokens`);
    return ids;
  }

  #tokenizer(): Tokenizer {
    const entry = ownFile('model/head/prompt-thread.js');
    return new Service<PromptControl, Thread<PromptControl>>(
      entry,
      () => {
        const [checkpoint, table] = [this.#checkpoint, this.#table];
        if (!table) return { data: { checkpoint } satisfies PromptData };
        const guard = new Guard();
        return {
          data: { checkpoint, native: { table, guard: guard.cells } } satisfies PromptData,
          beforeTerminate: () => guard.close(),
          afterExit: () => guard.abandon(),
        };
      },
      (thread) => thread,
    );
  }

  /** Its lane calls it for one prompt at a time. */
  async #longThread(): Promise<Thread<PromptControl>> {
    if (this.#stopped) throw this.#stopped;
    if (this.#forLong) return this.#forLong.client;
    const service = (this.#forLong = this.#tokenizer());
    try {
      await service.start();
    } catch (error) {
      // A first start that fails is not repeated by its supervisor, so the next long prompt begins afresh.
      await service.stop(error as SepalError);
      this.#forLong = undefined;
      throw this.#stopped ?? error;
    }
    return service.client;
  }
}
