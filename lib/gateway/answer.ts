import { setTimeout as sleep } from 'node:timers/promises';
import { noop, onAbort } from '../async.js';
import { SepalError } from '../errors.js';
import { sum } from '../sum.js';
import type { ChainCounts } from '../swarm/client/counts.js';
import type { GenerationResult, SwarmClient } from '../swarm/index.js';
import { type AnswerEvent, Choice } from './choice.js';
import type { Allowance } from './memory.js';
import type { GatewayLimits } from './options.js';
import { encodePrompts, type Plan, planOf } from './plan.js';
import { bytesOf, type Question } from './question.js';
import { type RequestQueue, waitedTooLong } from './queue.js';

/** Where a streamed answer goes. */
export interface Listener {
  queued(place: number): void;
  /** Nodes have taken the request, or it waits for them. */
  opened(): void;
  send(events: readonly AnswerEvent[]): void;
  /** Resolves when there is room for more, or the signal fires. */
  room(signal: AbortSignal): Promise<void>;
}

/** Over all choices. A prompt counts once, however many choices it has. */
export interface Progress extends ChainCounts {
  promptTokens: number;
  completionTokens: number;
}

/** Failures of the swarm, not of the request, so that another try can go better. */
const PASSING = new Set([408, 429, 502, 503, 504, 507]);
/** Times the number of the try. At once, the swarm would be as it was. */
const REQUEUE_PAUSE_MS = 250;
/** A request has one turn in the queue, in which this many of its choices run at a time. */
const CHOICES_AT_ONCE = 8;

/** One request's life: tokenized, queued, run, and perhaps queued again. It knows nothing of HTTP or of any API. */
export class Answer {
  readonly id: string;
  readonly question: Question;
  readonly caller: number;
  readonly choices: readonly Choice[];
  state: 'tokenizing' | 'queued' | 'reading' | 'decoding' = 'tokenizing';
  isStopped = false;
  requeues = 0;
  /** From its arrival. */
  firstTextMs: number | undefined;
  readonly #client: SwarmClient;
  readonly #limits: GatewayLimits;
  readonly #allowance: Allowance;
  readonly #questionBytes: number;
  readonly #startMs = performance.now();
  readonly #abort = new AbortController();
  #plan: Plan | undefined;
  #listener: Listener | undefined;
  /** When it must have had its turn on busy nodes. */
  #turnByMs: number | undefined;
  #turnTimer: NodeJS.Timeout | undefined;

  /** It holds memory of the client's from `prepare` until `abort`, which must be called however it ends. */
  constructor(
    client: SwarmClient,
    limits: GatewayLimits,
    question: Question,
    { id, caller, allowance }: { id: string; caller: number; allowance: Allowance },
  ) {
    const { prompts, choicesPerPrompt } = question;
    this.#questionBytes = bytesOf(question);
    allowance.hold(this.#questionBytes);
    this.id = id;
    this.question = question;
    this.caller = caller;
    this.choices = Array.from(
      { length: prompts.length * choicesPerPrompt },
      (_, index) => new Choice(index, Math.floor(index / choicesPerPrompt)),
    );
    this.#client = client;
    this.#limits = limits;
    this.#allowance = allowance;
  }

  get progress(): Progress {
    const results = this.choices.map(({ result }) => result);
    const total = (pick: (result: GenerationResult) => number, every = 1): number =>
      sum(results.map((result, i) => (result && i % every === 0 ? pick(result) : 0)));
    const latest = results.findLast((result) => result?.route.length || result?.moves.length);
    return {
      promptTokens: sum(this.#plan?.prompts.map(({ ids }) => ids.length) ?? []),
      completionTokens: total(({ tokenIds }) => tokenIds.length),
      reusedTokens: total(({ reusedTokens }) => reusedTokens, this.question.choicesPerPrompt),
      draftedTokens: total(({ draftedTokens }) => draftedTokens),
      keptDraftTokens: total(({ keptDraftTokens }) => keptDraftTokens),
      failovers: total(({ failovers }) => failovers),
      pauses: total(({ pauses }) => pauses),
      pushesUsed: total(({ pushesUsed }) => pushesUsed),
      route: latest?.route ?? [],
      moves: latest?.moves ?? [],
    };
  }

  /** Throws if a prompt leaves no room in the context, or a schema cannot be enforced. */
  async prepare(): Promise<void> {
    try {
      const prompts = await encodePrompts(this.#client, this.question, this.#abort.signal);
      this.#plan = planOf(this.question, prompts);
      for (const choice of this.choices) choice.promptIds = prompts[choice.promptIndex]!.ids;
      this.#allowance.hold(this.#questionBytes + this.#plan.bytes);
    } catch (error) {
      if (this.isStopped) return;
      this.#abort.signal.throwIfAborted();
      throw error;
    }
  }

  /** When it resolves, every choice has finished. */
  async run(queue: RequestQueue, listener?: Listener): Promise<void> {
    const { signal } = this.#abort;
    const onPlace = (place: number): void => listener?.queued(place);
    this.#listener = listener;
    for (; ; this.requeues++) {
      this.state = 'queued';
      try {
        return await queue.run({ again: this.requeues > 0, signal, onPlace }, () => this.#takeTurn());
      } catch (error) {
        if (this.isStopped) return this.#unfinished().forEach((choice) => this.#finish(choice));
        signal.throwIfAborted();
        const isPassing = this.state !== 'queued' && error instanceof SepalError && PASSING.has(error.status);
        const hasSent = listener && this.#unfinished().some(({ parts }) => parts.length > 0);
        if (!isPassing || hasSent || this.requeues === this.#limits.maxRequeues) throw error;
      }
      this.state = 'queued';
      for (const choice of this.#unfinished()) choice.reset();
      await sleep(REQUEUE_PAUSE_MS * (this.requeues + 1), undefined, { signal }).catch(noop);
    }
  }

  /** Ends it as if the model had, with the text so far. */
  stop(): void {
    if (this.#abort.signal.aborted) return;
    this.isStopped = true;
    for (const choice of this.choices) choice.stop();
    this.abort(new SepalError('CALL_ABORTED', 'The request was stopped'));
  }

  /** `prepare` and `run` reject with the first reason. */
  abort(reason: SepalError): void {
    this.#abort.abort(reason);
  }

  #unfinished(): Choice[] {
    return this.choices.filter(({ finishReason }) => !finishReason);
  }

  /** The first choice that fails ends the others. The turn is given up only once all have let go of their nodes. */
  async #takeTurn(): Promise<void> {
    const turn = new AbortController();
    const unwatch = onAbort(this.#abort.signal, () => turn.abort(this.#abort.signal.reason));
    const waiting = this.#unfinished();
    const work = async (): Promise<void> => {
      while (waiting.length > 0) await this.#read(waiting.shift()!, turn.signal);
    };
    this.state = 'reading';
    this.#allowance.release();
    await Promise.all(Array.from({ length: CHOICES_AT_ONCE }, () => work().catch((error) => turn.abort(error))));
    unwatch();
    clearTimeout(this.#turnTimer);
    turn.signal.throwIfAborted();
  }

  async #read(choice: Choice, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    const plan = this.#plan!;
    const generation = this.#client.generate(plan.prompts[choice.promptIndex]!, {
      ...plan.options(choice.index % this.question.choicesPerPrompt),
      reuseKey: `${this.caller} ${this.question.cacheScope}`,
      onOpen: () => this.#listener?.opened(),
      onWait: (waiting) => this.#onWait(waiting),
      signal,
    });
    choice.begin(generation, plan.parser());
    for await (const piece of generation) {
      signal.throwIfAborted();
      this.state = 'decoding';
      this.firstTextMs ??= performance.now() - this.#startMs;
      const events = choice.push(piece);
      this.#listener?.send(events);
      await this.#listener?.room(signal);
    }
    signal.throwIfAborted();
    this.#finish(choice);
  }

  #finish(choice: Choice): void {
    const events = choice.finish();
    this.#listener?.send(events);
  }

  /** A wait for busy nodes has the queue's limit, until the answer has begun. From then on it must finish. */
  #onWait(waiting: boolean): void {
    const { maxWaitMs } = this.#limits;
    clearTimeout(this.#turnTimer);
    if (!waiting || this.progress.completionTokens > 0) return;
    this.#listener?.opened();
    this.#turnByMs ??= performance.now() + maxWaitMs;
    const leftMs = Math.max(0, this.#turnByMs - performance.now());
    const giveUp = (): void => {
      // Another choice may have begun meanwhile.
      if (this.progress.completionTokens === 0) this.abort(waitedTooLong(maxWaitMs));
    };
    this.#turnTimer = setTimeout(giveUp, leftMs);
  }
}
