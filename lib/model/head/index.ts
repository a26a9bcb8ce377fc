import { checkSignal, noop, onAbort } from '../../async.js';
import { SepalError } from '../../errors.js';
import { ownFile } from '../../own-file.js';
import type { Supervisor } from '../../threads/supervisor.js';
import { fetchHead } from '../checkpoint/index.js';
import type { NativeModel } from '../native/model.js';
import {
  abortedError,
  checkLoadOptions,
  type DeviceInfo,
  fetchOptions,
  type LoadOptions,
  type Threads,
} from '../options.js';
import { checkSampling, type SamplingOptions } from '../sampling.js';
import { headBytes, headType } from '../sizes.js';
import type { ChatMessage, Checkpoint } from '../types.js';
import { Channel } from './channel.js';
import { type Prompt, Prompts } from './prompts.js';
import { Ask, HEAD_GRAPH_TENSORS, type HeadData } from './protocol.js';
import { HeadSequence, type Sequence } from './sequence.js';
import { Service } from './service.js';

export interface BeginOptions extends SamplingOptions {
  /** Skips the chat template. */
  readonly raw?: boolean | undefined;
  /** Stops `begin`. It has no effect on the sequence that `begin` returns. */
  readonly signal?: AbortSignal | undefined;
}

/** All zero at rest. */
export type HeadGauges = Record<'sequences' | 'sequencesOnThread' | 'requests' | 'promptCharacters', number>;

const MAX_SEQUENCES = 4096;

/** A head's threads by name, for the soak harness. */
export let headThreadsOf: (head: Head) => Record<string, Supervisor>;

/** The client's part of a model: tokenizer, embeddings, output head and sampling, all off the calling thread. */
export class Head implements AsyncDisposable {
  readonly device: DeviceInfo;
  readonly #hiddenSize: number;
  readonly #native: NativeModel;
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

  private constructor(native: NativeModel, device: DeviceInfo, threads: Threads, data: Omit<HeadData, 'handles'>) {
    this.device = device;
    this.#hiddenSize = data.checkpoint.config.hiddenSize;
    this.#native = native;
    this.#prompts = new Prompts(data.checkpoint);
    this.#layers = new Service<object, Channel>(
      ownFile('model/head/head-thread.js'),
      () => {
        const handles = native.beforeStart({ threads, tensors: HEAD_GRAPH_TENSORS, buffers: 0 });
        return {
          data: { ...data, handles } satisfies HeadData,
          beforeTerminate: () => native.beforeTerminate(handles),
          afterExit: () => native.afterExit(handles),
        };
      },
      (thread) => new Channel(thread),
    );
  }

  static async start(checkpoint: Checkpoint, options: LoadOptions): Promise<Head> {
    checkLoadOptions(options);
    const { weights, threads, signal } = options;
    const { checkFits, NativeModel, openDevice } = await import('../native/model.js');
    const device = await openDevice(options.device);
    const what = `The output head of ${checkpoint.name} in ${headType(weights)}`;
    const bytes = headBytes(checkpoint.config, weights);
    checkFits(device, what, bytes, 'Use a smaller weight type, or free some memory');
    const files = await fetchHead(checkpoint, fetchOptions(options, bytes));

    const native = new NativeModel(device, 2);
    const head = new Head(native, device.info, threads, {
      checkpoint,
      embeddings: files.embeddings,
      norm: native.weights.vector([files.norm]),
      output: native.weights.matrix(headType(weights), files.output),
    });
    // The threads load the tokenizer meanwhile, and touch no weight before a sequence begins.
    const starts = [native.weights.load(signal), head.#prompts.service.start(), head.#layers.start()];
    const unwatch =
      signal && !signal.aborted
        ? onAbort(signal, () => void head.#stop(abortedError('Loading the model', signal)))
        : noop;
    try {
      await Promise.all(starts);
      return head;
    } catch (error) {
      await Promise.allSettled([starts[0], head.#stop(error as SepalError)]);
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
      return new HeadSequence(channel, number, promptIds, this.#hiddenSize, onFinish);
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
    return (this.#closed ??= this.#stop(reason).then(() => this.#native.dispose()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #stop(reason: SepalError): Promise<void> {
    await Promise.all([this.#prompts.service.stop(reason), this.#layers.stop(reason)]);
  }
}
