import { type Deferred, deferred, noop } from '../../async.js';
import { messageOf, SepalError } from '../../errors.js';
import { SLICE_TOKENS } from '../../model/blocks/input.js';
import type { Head } from '../../model/head/index.js';
import type { Sequence } from '../../model/head/sequence.js';
import type { AnswerSettings } from '../../model/steps/step.js';
import {
  type Reservation,
  type Route,
  type RouteListener,
  type ScoringOf,
  type StepReport,
  windowOf,
} from '../../swarm/client/route.js';
import type { Seniority } from '../../swarm/seniority.js';
import type { Span } from '../../swarm/rules/routing.js';
import { type Passed, Pipeline } from './pipeline.js';
import { PythonSession, SepalSession, type ServerSession, type ServerSettings } from './sessions.js';

export interface PetalsRouteSettings extends ServerSettings {
  readonly head: Head;
}

/**
 * A route with a Python server in it. The client embeds the tokens, carries the hidden states from each server to the
 * next, and samples. Such a server can neither rewind nor grow its cache. When either is needed, the route fails
 * through nobody's fault, and the chain opens another.
 */
export class PetalsRoute implements Route {
  readonly spans: readonly Span[];
  readonly #settings: PetalsRouteSettings;
  readonly #listener: RouteListener;
  readonly #sessions: readonly ServerSession[];
  readonly #pipeline: Pipeline;
  readonly #opened = deferred();
  readonly #unopened: Set<number>;
  /** Fires when the route has failed, or is being closed. */
  readonly #stop = new AbortController();
  /** In every server's cache, once the steps under way have run. */
  #cachedTokens = 0;
  #allowedLength = 0;
  #isReadingPrompt = false;
  #isHalting = false;
  #changed: Deferred<void> | undefined;
  /** Resolves when the latest answer has let go of the head. */
  #answered: Promise<void> = Promise.resolve();

  constructor(spans: readonly Span[], settings: PetalsRouteSettings, listener: RouteListener) {
    this.spans = spans;
    this.#settings = settings;
    this.#listener = listener;
    this.#unopened = new Set(spans.keys());
    this.#opened.promise.catch(noop);
    this.#pipeline = new Pipeline(spans.length, settings.pushes, (i, ...step) => this.#sessions[i]!.send(...step));
    this.#sessions = spans.map(
      (span, i) =>
        new (span.member.python ? PythonSession : SepalSession)(span, settings, {
          ready: () => void (this.#unopened.delete(i) && this.#unopened.size === 0 && this.#opened.resolve()),
          ran: (hidden, wasPushed) => this.#pipeline.receive(i, hidden, wasPushed),
          failed: (error) => this.#fail(span, error),
        }),
    );
  }

  open(reservation: Reservation): Promise<void> {
    for (const [i, session] of this.#sessions.entries()) {
      session.open(reservation, this.#settings.pushes ? this.#sessions[i + 1]?.asNextServer : undefined);
    }
    return this.#opened.promise;
  }

  answer(
    tokens: readonly number[],
    from: number,
    settings: AnswerSettings,
    allowedLength: number,
    scoringOf: ScoringOf,
  ): void {
    this.#allowedLength = allowedLength;
    this.#isHalting = false;
    this.#isReadingPrompt = true;
    this.#answered = this.#answer(tokens, from, settings, scoringOf).catch((error: unknown) =>
      this.#blameAnswer(error),
    );
  }

  allow(length: number): void {
    this.#allowedLength = length;
    this.#changed?.resolve();
  }

  halt(): Promise<void> {
    this.#isHalting = true;
    this.#changed?.resolve();
    return new Promise((resolve) => void this.#answered.then(() => this.#stop.signal.aborted || resolve()));
  }

  setSeniority(seniority: Seniority): void {
    for (const session of this.#sessions) session.setSeniority(seniority);
  }

  keepAlive(): void {
    for (const [i, session] of this.#sessions.entries()) if (!this.#unopened.has(i)) session.tell({});
  }

  close(): Promise<void> {
    // A server would first run the slices that are in its queue.
    if (this.#isReadingPrompt || this.#unopened.size > 0) return this.abort();
    return this.#release((session) => session.close());
  }

  abort(): Promise<void> {
    return this.#release((session) => session.abort());
  }

  async #answer(
    tokens: readonly number[],
    from: number,
    settings: AnswerSettings,
    scoringOf: ScoringOf,
  ): Promise<void> {
    const sequence = await this.#settings.head.resume(tokens, settings);
    try {
      if (from !== this.#cachedTokens) throw new SepalError('REPLAY_NEEDED', 'A Python server cannot rewind');
      let passed = await this.#readPrompt(sequence, scoringOf);
      this.#isReadingPrompt = false;
      for (;;) {
        const { id, embedding, logprobs } = await sequence.next(passed.hidden);
        this.#stop.signal.throwIfAborted();
        this.#listener.ran(this, { ids: [id], drafted: 0, pushed: passed.pushed, scores: passed.scores, logprobs });
        if (settings.endIds.includes(id) || !(await this.#mayGoOn())) return;
        passed = await this.#submit(embedding);
      }
    } finally {
      await sequence.finish();
    }
  }

  /** Several slices are under way at once, so that all servers work. Resolves to the last. */
  async #readPrompt(sequence: Sequence, scoringOf: ScoringOf): Promise<Passed & Pick<StepReport, 'scores'>> {
    const { length } = sequence.promptIds;
    const underWay: Promise<Passed>[] = [];
    this.#checkRoom(length);
    for (let start = this.#cachedTokens; ; start += SLICE_TOKENS) {
      while (this.#cachedTokens < length && underWay.length < windowOf(this.spans.length)) {
        const end = Math.min(length, this.#cachedTokens + SLICE_TOKENS);
        underWay.push(this.#submit(await sequence.embedPrompt(this.#cachedTokens, end)));
      }
      const passed = await underWay.shift()!;
      const scoring = scoringOf(start, Math.min(length, start + SLICE_TOKENS));
      const scores = scoring && (await sequence.score(passed.hidden, scoring));
      this.#stop.signal.throwIfAborted();
      if (underWay.length === 0 && this.#cachedTokens === length) return { ...passed, scores };
      this.#listener.ran(this, { ids: [], drafted: 0, pushed: passed.pushed, scores });
    }
  }

  /** Waits until the reader allows one more token. The sequence's last token is not in the caches yet. */
  async #mayGoOn(): Promise<boolean> {
    while (!this.#isHalting && this.#cachedTokens + 1 >= this.#allowedLength) {
      this.#stop.signal.throwIfAborted();
      await (this.#changed = deferred()).promise;
    }
    return !this.#isHalting;
  }

  #submit(hidden: Float32Array): Promise<Passed> {
    this.#stop.signal.throwIfAborted();
    this.#cachedTokens += hidden.length / this.#settings.hiddenSize;
    this.#checkRoom(this.#cachedTokens);
    return this.#pipeline.submit(hidden);
  }

  /** Before a step starts, because a push would take it to a full server without asking. */
  #checkRoom(tokens: number): void {
    const full = this.#sessions.find(({ capacity }) => capacity < tokens);
    if (full)
      throw new SepalError('REPLAY_NEEDED', `A session on a Python server has room for ${full.capacity} tokens`);
  }

  /** Logits that are not finite are the last server's fault. All else that `#answer` throws is no server's. */
  #blameAnswer(error: unknown): void {
    const isKnown =
      error instanceof SepalError && ['BAD_OUTPUT', 'REPLAY_NEEDED', 'INVALID_ARGUMENT'].includes(error.code);
    const message = `This client's head failed: ${messageOf(error)}`;
    this.#fail(this.spans.at(-1)!, isKnown ? error : new SepalError('REPLAY_NEEDED', message, { cause: error }));
  }

  #fail(span: Span, error: SepalError): void {
    if (this.#stop.signal.aborted) return;
    this.#listener.failed(this, span, error);
    this.#end();
  }

  #end(): void {
    this.#stop.abort();
    this.#opened.reject(this.#stop.signal.reason);
    this.#pipeline.clear(this.#stop.signal.reason);
    this.#changed?.resolve();
  }

  async #release(end: (session: ServerSession) => Promise<void>): Promise<void> {
    this.#end();
    await Promise.all([...this.#sessions.map(end), this.#answered]);
  }
}
