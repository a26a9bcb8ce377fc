import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { noop } from '../async.js';
import { SepalError } from '../errors.js';
import type { ChainCounts } from '../swarm/client/counts.js';
import type { Generation, SwarmClient } from '../swarm/index.js';
import { FieldError, httpStatus } from './errors.js';
import type { Allowance } from './memory.js';
import type { GatewayLimits } from './options.js';
import { bytesOf, promptField, type Question } from './question.js';
import { type RequestQueue, waitedTooLong } from './queue.js';

/** Where a streamed answer goes. */
export interface Listener {
  queued(place: number): void;
  /** Nodes have taken the request, or it waits for them. */
  opened(): void;
  /** Has taken the text when it returns. It resolves when there is room for more, or the signal fires. */
  text(text: string, signal: AbortSignal): Promise<void>;
}

export interface Outcome {
  /** What the listener has not been given. Without a listener, that is all of it. */
  readonly text: string;
  readonly finishReason: 'stop' | 'length';
}

interface Progress extends ChainCounts {
  promptTokens: number;
  completionTokens: number;
}

/** Failures of the swarm, not of the request, so that another try can go better. */
const PASSING = new Set([408, 429, 502, 503, 504, 507]);
/** Times the number of the try. At once, the swarm would be as it was. */
const REQUEUE_PAUSE_MS = 250;
/** Of a prompt's id in memory. */
const TOKEN_BYTES = 8;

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
  readonly #limits: GatewayLimits;
  readonly #allowance: Allowance;
  readonly #startMs = performance.now();
  readonly #abort = new AbortController();
  #generation: Generation;
  #listener: Listener | undefined;
  /** How much of the text the listener has. */
  #sentLength = 0;
  /** When it must have had its turn on busy nodes. */
  #turnByMs: number | undefined;
  #turnTimer: NodeJS.Timeout | undefined;
  #promptTokens = 0;
  /** As it was when the answer was stopped, so that a token that comes later is not counted. */
  #stoppedAt: { progress: Progress; text: string } | undefined;

  /** It holds memory of the client's from `prepare` until `abort`, which must be called however it ends. */
  constructor(
    client: SwarmClient,
    limits: GatewayLimits,
    question: Question,
    { caller, allowance }: { caller: number; allowance: Allowance },
  ) {
    allowance.hold(bytesOf(question));
    this.id = `${question.kind === 'chat' ? 'chatcmpl' : 'cmpl'}-${randomUUID()}`;
    this.question = question;
    this.caller = caller;
    this.#client = client;
    this.#limits = limits;
    this.#allowance = allowance;
    this.#generation = this.#generate();
  }

  get isStopped(): boolean {
    return this.#stoppedAt !== undefined;
  }

  get progress(): Progress {
    if (this.#stoppedAt) return this.#stoppedAt.progress;
    const { tokenIds, reusedTokens, draftedTokens, keptDraftTokens, route, moves, failovers, pauses, pushesUsed } =
      this.#generation.result;
    const tokens = { promptTokens: this.#promptTokens, completionTokens: tokenIds.length, reusedTokens };
    return { ...tokens, draftedTokens, keptDraftTokens, route, moves, failovers, pauses, pushesUsed };
  }

  /** Throws if the prompt leaves no room in the context. */
  async prepare(): Promise<void> {
    const field = promptField(this.question.kind);
    try {
      this.#promptTokens = await this.#generation.prepare();
      this.#allowance.hold(bytesOf(this.question) + TOKEN_BYTES * this.#promptTokens);
    } catch (error) {
      if (this.#stoppedAt) return;
      this.#abort.signal.throwIfAborted();
      throw error instanceof SepalError && httpStatus(error) === 400
        ? new FieldError(error.code, field, error.message)
        : error;
    }
  }

  async run(queue: RequestQueue, listener?: Listener): Promise<Outcome> {
    const { signal } = this.#abort;
    const onPlace = (place: number): void => listener?.queued(place);
    this.#listener = listener;
    for (; ; this.requeues++) {
      this.state = 'queued';
      try {
        return await queue.run({ again: this.requeues > 0, signal, onPlace }, () => this.#read());
      } catch (error) {
        if (this.#stoppedAt) return this.#outcome(this.#stoppedAt.text, 'stop');
        signal.throwIfAborted();
        const isPassing = this.state !== 'queued' && error instanceof SepalError && PASSING.has(error.status);
        if (!isPassing || this.#sentLength > 0 || this.requeues === this.#limits.maxRequeues) throw error;
      }
      this.state = 'queued';
      this.#generation = this.#generate();
      await sleep(REQUEUE_PAUSE_MS * (this.requeues + 1), undefined, { signal }).catch(noop);
    }
  }

  /** Ends it as if the model had, with the text so far. */
  stop(): void {
    if (this.#abort.signal.aborted) return;
    this.#stoppedAt = { progress: this.progress, text: this.#generation.result.text };
    this.abort(new SepalError('CALL_ABORTED', 'The request was stopped'));
  }

  /** `prepare` and `run` reject with the first reason. */
  abort(reason: SepalError): void {
    this.#abort.abort(reason);
  }

  #generate(): Generation {
    const { prompt, options, cacheScope } = this.question;
    const onOpen = (): void => this.#listener?.opened();
    return this.#client.generate(prompt, {
      ...options,
      reuseKey: `${this.caller} ${cacheScope}`,
      onOpen,
      onWait: (waiting) => this.#onWait(waiting),
      signal: this.#abort.signal,
    });
  }

  /** A wait for busy nodes has the queue's limit, until the answer has begun. From then on it must finish. */
  #onWait(waiting: boolean): void {
    const { maxWaitMs } = this.#limits;
    clearTimeout(this.#turnTimer);
    if (!waiting || this.progress.completionTokens > 0) return;
    this.#listener?.opened();
    this.#turnByMs ??= performance.now() + maxWaitMs;
    const leftMs = Math.max(0, this.#turnByMs - performance.now());
    this.#turnTimer = setTimeout(() => this.abort(waitedTooLong(maxWaitMs)), leftMs);
  }

  async #read(): Promise<Outcome> {
    const { signal } = this.#abort;
    this.state = 'reading';
    this.#allowance.release();
    try {
      for await (const piece of this.#generation) {
        signal.throwIfAborted();
        this.state = 'decoding';
        this.firstTextMs ??= performance.now() - this.#startMs;
        if (!this.#listener) continue;
        this.#sentLength += piece.length;
        await this.#listener.text(piece, signal);
      }
    } finally {
      clearTimeout(this.#turnTimer);
    }
    signal.throwIfAborted();
    const { text, finishReason } = this.#generation.result;
    return this.#outcome(text, finishReason!);
  }

  #outcome(text: string, finishReason: Outcome['finishReason']): Outcome {
    return { text: text.slice(this.#sentLength), finishReason };
  }
}
