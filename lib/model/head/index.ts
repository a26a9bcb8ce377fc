import { checkSignal, noop, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import type { Probeable } from '../../threads/thread.js';
import { checkAborted } from '../checkpoint/files.js';
import type { NativeModel } from '../engine/model.js';
import type { NativeVocabulary } from '../engine/vocabulary.js';
import {
  abortedError,
  checkLoadOptions,
  checkWeights,
  type DeviceInfo,
  type LoadOptions,
  type Threads,
} from '../options.js';
import { checkSampling, type SamplingOptions } from '../sampling.js';
import { fetchTokenizer } from '../text/fetch.js';
import type { ChatMessage, Checkpoint, ModelConfig } from '../types.js';
import { fetchEmbeddings, loadOutputHead } from './load.js';
import { Prompts } from './prompts.js';
import type { HeadData, LoadedHead, Prompt } from './protocol.js';
import type { SamplerSettings } from './sampler.js';
import { HeadSequence, type Sequence } from './sequence.js';
import { HeadSupervisor } from './supervisor.js';

export interface BeginOptions extends SamplingOptions {
  /** Skips the chat template. */
  readonly raw?: boolean | undefined;
  /** Stops `begin`. It has no effect on the sequence that `begin` returns. */
  readonly signal?: AbortSignal | undefined;
}

/** All zero at rest. */
export type HeadGauges = Record<'sequences' | 'sequencesOnThread' | 'requests' | 'promptCharacters', number>;

const MAX_SEQUENCES = 4096;

interface Weights {
  readonly native: NativeModel;
  readonly embeddings: LoadedHead['embeddings'];
}

async function loadWeights(checkpoint: Checkpoint, options: LoadOptions): Promise<Weights> {
  const native = await loadOutputHead(checkpoint, options);
  try {
    return { native, embeddings: await fetchEmbeddings(checkpoint, options) };
  } catch (error) {
    await native.dispose();
    throw error;
  }
}

/** All of a model but its blocks: tokenizer, embeddings, output head and sampling, all off the calling thread. */
export class Head implements AsyncDisposable {
  readonly device: DeviceInfo;
  readonly #config: ModelConfig;
  readonly #native: NativeModel | undefined;
  readonly #vocabulary: NativeVocabulary | undefined;
  readonly #prompts: Prompts;
  readonly #supervisor: HeadSupervisor;
  #begun = 0;
  /** Includes those whose prompts are still being encoded. */
  #sequences = 0;
  #closed: Promise<void> | undefined;

  private constructor(
    checkpoint: Checkpoint,
    device: DeviceInfo,
    weights: Weights | undefined,
    vocabulary: NativeVocabulary | undefined,
    threads: Threads,
  ) {
    const table = vocabulary?.table;
    this.device = device;
    this.#config = checkpoint.config;
    this.#native = weights?.native;
    this.#vocabulary = vocabulary;
    this.#prompts = new Prompts(checkpoint, table);
    this.#supervisor = new HeadSupervisor(() => {
      if (!weights) return { data: { checkpoint, table, head: undefined } satisfies HeadData };
      const { native, embeddings } = weights;
      const handles = native.beforeStart(threads);
      return {
        data: { checkpoint, table, head: { embeddings, handles } } satisfies HeadData,
        ownsMemory: true,
        beforeTerminate: () => native.beforeTerminate(handles),
        afterExit: () => native.afterExit(handles),
      };
    });
  }

  static start(checkpoint: Checkpoint, options: LoadOptions): Promise<Head> {
    return Head.#start(checkpoint, options, true);
  }

  /** @internal For a caller that encodes its own prompts, and so uses only `resume`. */
  static startWithoutPrompts(checkpoint: Checkpoint, options: LoadOptions): Promise<Head> {
    return Head.#start(checkpoint, options, false);
  }

  static async #start(checkpoint: Checkpoint, options: LoadOptions, encodesPrompts: boolean): Promise<Head> {
    checkLoadOptions(options);
    checkWeights(checkpoint, options.weights);
    const { threads, signal } = options;
    const weights = checkpoint.config.givesLogits ? undefined : await loadWeights(checkpoint, options);
    const device = weights?.native.device ?? (await import('../engine/devices.js')).cpuOnly().info;
    const vocabulary = await fetchTokenizer(checkpoint, options).catch(async (error: unknown) => {
      await weights?.native.dispose();
      throw signal?.aborted ? abortedError('Loading the model', signal) : error;
    });
    const head = new Head(checkpoint, device, weights, vocabulary, threads);
    const unwatch = signal ? onAbort(signal, () => void head.#stop(abortedError('Loading the model', signal))) : noop;
    try {
      checkAborted(signal);
      await Promise.all([encodesPrompts && head.#prompts.start(), head.#supervisor.start()]);
      return head;
    } catch (error) {
      await head.#stop(error as SepalError);
      await head.close();
      throw signal?.aborted ? abortedError('Loading the model', signal) : error;
    } finally {
      unwatch();
    }
  }

  /** @internal The threads that are running, by name, for the soak harness. */
  get threads(): Record<string, Probeable | undefined> {
    return { head: this.#supervisor.thread, tokenizer: this.#prompts.thread };
  }

  /**
   * Refuses a prompt that leaves no room for a token (`CONTEXT_EXCEEDED`), a sequence past 4,096 (`TOO_MANY_SESSIONS`),
   * and a prompt when 64M characters wait to be encoded (`QUEUE_FULL`). If the head's thread dies, it is replaced, and
   * its sequences fail.
   */
  async begin(prompt: Prompt, options: BeginOptions = {}): Promise<Sequence> {
    const sampling = checkSampling(options);
    checkSignal(options.signal);
    return this.#open(() => this.#prompts.encode(prompt, { raw: options.raw }, options.signal), { sampling });
  }

  /** @internal A sequence that already has `tokens`. */
  resume(tokens: readonly number[], settings: SamplerSettings): Promise<Sequence> {
    return this.#open(() => Promise.resolve([...tokens]), settings);
  }

  async #open(encode: () => Promise<number[]>, settings: Omit<SamplerSettings, 'promptTokens'>): Promise<Sequence> {
    if (this.#sequences >= MAX_SEQUENCES) {
      throw new SepalError('TOO_MANY_SESSIONS', `The head already has ${MAX_SEQUENCES} sequences`);
    }
    const number = ++this.#begun;
    const onFinish = (): void => void this.#sequences--;
    this.#sequences++;
    try {
      const ids = await encode();
      const connection = await this.#supervisor.connection;
      await connection.control.open(number, ids, { promptTokens: ids.length, ...settings });
      return new HeadSequence(connection, number, ids, this.#config, onFinish);
    } catch (error) {
      onFinish();
      throw error;
    }
  }

  /** The ids of a conversation up to the end of its last message, where `begin` would go on to the answer's heading. */
  encodeMessages(messages: readonly ChatMessage[], signal?: AbortSignal): Promise<number[]> {
    return this.#prompts.encode(messages, { addGenerationPrompt: false }, signal);
  }

  async gauges(): Promise<HeadGauges> {
    const connection = await this.#supervisor.connection.catch(noop);
    const requests = connection?.pending ?? 0;
    const sequencesOnThread = (await connection?.control.countSequences().catch(noop)) ?? 0;
    return { sequences: this.#sequences, sequencesOnThread, requests, promptCharacters: this.#prompts.characters };
  }

  /** Stops now: what is in flight rejects. Harmless to repeat. */
  close(): Promise<void> {
    const reason = new SepalError('POOL_CLOSED', "The model's head is closed");
    return (this.#closed ??= this.#stop(reason).then(() => {
      this.#vocabulary?.free();
      return this.#native?.dispose();
    }));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #stop(reason: SepalError): Promise<void> {
    await Promise.all([this.#prompts.stop(reason), this.#supervisor.stop(reason)]);
  }
}
