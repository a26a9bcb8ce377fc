import { checkSignal, noop, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { Supervisor } from '../../threads/supervisor.js';
import { checkAborted } from '../checkpoint/files.js';
import { describeHead } from '../checkpoint/parts.js';
import type { NativeModel } from '../engine/model.js';
import type { NativeVocabulary } from '../engine/vocabulary.js';
import { fetchSpans } from '../hub/spans.js';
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
import { Channel } from './connection.js';
import { type Prompt, Prompts } from './prompts.js';
import { Ask, type HeadData, type LoadedHead } from './protocol.js';
import { HeadSequence, type Sequence } from './sequence.js';
import { Service } from './supervisor.js';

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
  const load = describeHead(checkpoint, options.weights);
  const { NativeModel } = await import('../engine/model.js');
  const native = await NativeModel.load(load, options);
  try {
    const stored = await load.embeddings(options);
    const [place] = await fetchSpans(checkpoint, [stored], options);
    return { native, embeddings: { ...stored, ...place! } };
  } catch (error) {
    await native.dispose();
    throw error;
  }
}

/** A head's threads by name, for the soak harness. */
export let headThreadsOf: (head: Head) => Record<string, Supervisor>;

/** The client's part of a model: tokenizer, embeddings, output head and sampling, all off the calling thread. */
export class Head implements AsyncDisposable {
  readonly device: DeviceInfo;
  readonly #config: ModelConfig;
  readonly #native: NativeModel | undefined;
  readonly #vocabulary: NativeVocabulary | undefined;
  readonly #prompts: Prompts;
  readonly #layers: Service<object, Channel>;
  #begun = 0;
  /** With those that are still being encoded. */
  #sequences = 0;
  #closed: Promise<void> | undefined;

  static {
    headThreadsOf = (head): Record<string, Supervisor> => ({
      head: head.#layers.supervisor,
      tokenizer: head.#prompts.service.supervisor as Supervisor,
    });
  }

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
    this.#layers = new Service<object, Channel>(
      ownFile('model/head/head-thread.js'),
      () => {
        if (!weights) return { data: { checkpoint, table, head: undefined } satisfies HeadData };
        const { native, embeddings } = weights;
        const handles = native.beforeStart(threads);
        return {
          data: { checkpoint, table, head: { embeddings, handles } } satisfies HeadData,
          ownsMemory: true,
          beforeTerminate: () => native.beforeTerminate(handles),
          afterExit: () => native.afterExit(handles),
        };
      },
      (thread) => new Channel(thread),
    );
  }

  static async start(checkpoint: Checkpoint, options: LoadOptions): Promise<Head> {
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
    const unwatch =
      signal && !signal.aborted
        ? onAbort(signal, () => void head.#stop(abortedError('Loading the model', signal)))
        : noop;
    try {
      checkAborted(signal);
      await Promise.all([head.#prompts.service.start(), head.#layers.start()]);
      return head;
    } catch (error) {
      await head.#stop(error as SepalError);
      await head.close();
      throw signal?.aborted ? abortedError('Loading the model', signal) : error;
    } finally {
      unwatch();
    }
  }

  async begin(prompt: Prompt, options: BeginOptions = {}): Promise<Sequence> {
    const sampling = checkSampling(options);
    checkSignal(options.signal);
    if (this.#sequences >= MAX_SEQUENCES) {
      throw new SepalError('TOO_MANY_SESSIONS', `The head already has ${MAX_SEQUENCES} sequences`);
    }
    const number = ++this.#begun;
    const onFinish = (): void => void this.#sequences--;
    this.#sequences++;
    try {
      const promptIds = await this.#prompts.encode(prompt, { raw: options.raw }, options.signal);
      const channel = await this.#layers.client;
      await channel.ask(Ask.OPEN, number, { promptIds, sampling });
      return new HeadSequence(channel, number, promptIds, this.#config, onFinish);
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
    const channel = await this.#layers.client.catch(noop);
    const requests = channel?.pending ?? 0;
    const sequencesOnThread = (await channel?.ask<number>(Ask.COUNT, 0).catch(noop)) ?? 0;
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
    await Promise.all([this.#prompts.service.stop(reason), this.#layers.stop(reason)]);
  }
}
