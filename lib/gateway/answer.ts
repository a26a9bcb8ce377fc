import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { noop } from '../async.js';
import { SepalError } from '../errors.js';
import type { Generation, GenerationResult, SwarmClient } from '../swarm/index.js';
import { FieldError } from './errors.js';
import { promptField, type Question } from './question.js';
import type { RequestQueue } from './queue.js';
import { StopScanner } from './stops.js';

/** Where a streamed answer goes. */
export interface Listener {
  queued(place: number): void;
  /** Nodes have taken the request. */
  opened(): void;
  /** Has taken the text when it returns. It resolves when there is room for more, or the signal fires. */
  text(text: string, signal: AbortSignal): Promise<void>;
}

export interface Outcome {
  /** What the listener has not been given. Without a listener, that is all of it. */
  readonly text: string;
  readonly finishReason: 'stop' | 'length';
}

type Progress = Pick<GenerationResult, 'promptTokens' | 'reusedTokens' | 'route' | 'failovers' | 'pushesUsed'> & {
  completionTokens: number;
};

/** Failures of the swarm, not of the request, so that another try can go better. */
const PASSING = new Set([408, 429, 502, 503, 504, 507]);
/** Times the number of the try. At once, the swarm would be as it was. */
const REQUEUE_PAUSE_MS = 250;

/** One request's life: tokenized, queued, run, and perhaps queued again. It knows nothing of HTTP. */
export class Answer {
  readonly id: string;
  readonly question: Question;
  readonly caller: number;
  state: 'tokenizing' | 'queued' | 'reading' | 'decoding' = 'tokenizing';
  requeues = 0;
  /** From its arrival. */
  firstTextMs: number | undefined;
  readonly #client: SwarmClient;
  readonly #startMs = performance.now();
  readonly #abort = new AbortController();
  #generation: Generation;
  #listener: Listener | undefined;
  #scanner: StopScanner;
  #unsent = '';
  #hasSent = false;
  #promptTokens = 0;
  /** As it was when the answer was stopped, so that a token that comes later is not counted. */
  #stoppedAt: Progress | undefined;

  /** It holds memory of the client's from `prepare` until `abort`, which must be called however it ends. */
  constructor(client: SwarmClient, question: Question, caller: number) {
    this.id = `${question.kind === 'chat' ? 'chatcmpl' : 'cmpl'}-${randomUUID()}`;
    this.question = question;
    this.caller = caller;
    this.#client = client;
    this.#scanner = new StopScanner(question.stops);
    this.#generation = this.#generate();
  }

  get isStopped(): boolean {
    return this.#stoppedAt !== undefined;
  }

  get progress(): Progress {
    if (this.#stoppedAt) return this.#stoppedAt;
    const { tokenIds, reusedTokens, route, failovers, pushesUsed } = this.#generation.result;
    const promptTokens = this.#promptTokens;
    return { promptTokens, completionTokens: tokenIds.length, reusedTokens, route, failovers, pushesUsed };
  }

  /** Throws if the prompt leaves no room in the context. */
  async prepare(): Promise<void> {
    const field = promptField(this.question.kind);
    try {
      this.#promptTokens = await this.#generation.prepare();
    } catch (error) {
      if (this.#stoppedAt) return;
      this.#abort.signal.throwIfAborted();
      throw error instanceof SepalError && error.status === 400
        ? new FieldError(error.code, field, error.message)
        : error;
    }
  }

  async run(queue: RequestQueue, maxRequeues: number, listener?: Listener): Promise<Outcome> {
    const { signal } = this.#abort;
    const onPlace = (place: number): void => listener?.queued(place);
    this.#listener = listener;
    for (; ; this.requeues++) {
      this.state = 'queued';
      try {
        return await queue.run({ again: this.requeues > 0, signal, onPlace }, () => this.#read());
      } catch (error) {
        if (this.#stoppedAt) return this.#outcome('stop');
        signal.throwIfAborted();
        const isPassing = this.state !== 'queued' && error instanceof SepalError && PASSING.has(error.status);
        if (!isPassing || this.#hasSent || this.requeues === maxRequeues) throw error;
      }
      this.state = 'queued';
      this.#unsent = '';
      this.#scanner = new StopScanner(this.question.stops);
      this.#generation = this.#generate();
      await sleep(REQUEUE_PAUSE_MS * (this.requeues + 1), undefined, { signal }).catch(noop);
    }
  }

  /** Ends it as if the model had, with the text so far. */
  stop(): void {
    if (this.#abort.signal.aborted) return;
    this.#stoppedAt = this.progress;
    this.abort(new SepalError('CALL_ABORTED', 'The request was stopped'));
  }

  /** `prepare` and `run` reject with the first reason. */
  abort(reason: SepalError): void {
    this.#abort.abort(reason);
  }

  #generate(): Generation {
    const { prompt, options } = this.question;
    const onOpen = (): void => this.#listener?.opened();
    return this.#client.generate(prompt, {
      ...options,
      reuseKey: `key ${this.caller}`,
      onOpen,
      signal: this.#abort.signal,
    });
  }

  async #read(): Promise<Outcome> {
    const { signal } = this.#abort;
    const generation = this.#generation;
    this.state = 'reading';
    for await (const piece of generation) {
      signal.throwIfAborted();
      this.state = 'decoding';
      this.firstTextMs ??= performance.now() - this.#startMs;
      const text = this.#scanner.push(piece);
      if (this.#scanner.stopped) generation.stop();
      if (!this.#listener) this.#unsent += text;
      else if (text) {
        this.#hasSent = true;
        await this.#listener.text(text, signal);
      }
    }
    signal.throwIfAborted();
    return this.#outcome(this.#scanner.stopped ? 'stop' : generation.result.finishReason!);
  }

  #outcome(finishReason: Outcome['finishReason']): Outcome {
    return { text: this.#unsent + this.#scanner.flush(), finishReason };
  }
}
