import { type Deferred, deferred, noop, onAbort } from '../../async.js';
import { backoffMs } from '../../backoff.js';
import { SepalError } from '../../errors.js';
import { Fifo } from '../../fifo.js';
import { SLICE_TOKENS } from '../../model/blocks/input.js';
import type { AnswerSettings } from '../../model/steps/step.js';
import type { Logger } from '../log.js';
import { peerIdsOf, type Span } from '../rules/routing.js';
import { isBlameless, isBusy, isFaulty, isHopeless, logLevelOf } from './blame.js';
import type { Logprobs } from './logprobs.js';
import { type ChainCounts, countMove, countRoute, countStep, noCounts } from './counts.js';
import { RETRY, RouteOpener, type WaitListener } from './opener.js';
import type { CreateRoute, Original, Route, RouteListener, SessionSettings, StepReport } from './route.js';
import { findRoute, type RouteNeed, type RouteSettings } from './routes.js';

export interface ChainSettings extends RouteSettings, SessionSettings {
  readonly createRoute: CreateRoute;
  readonly vocabSize: number;
  readonly logger: Logger;
  readonly failoverTimeoutMs: number;
  /** How far the nodes may run ahead of the reader. */
  readonly maxAheadTokens: number;
  readonly released: (chain: Chain) => void;
}

export interface AnswerRequest {
  readonly promptIds: readonly number[];
  readonly settings: AnswerSettings;
  readonly logprobs: Logprobs;
  /** The length at which the answer will end, for a sequence that has `length` now. It is above `length`. */
  readonly finalLength: (length: number) => number;
  readonly onWait: WaitListener | undefined;
}

/** The nodes hear of the reader's progress when only this share of their lead is left. */
const LOW_LEAD = 0.75;
/** Nodes that take a session and then fail on it, time after time. */
const MAX_FAILOVERS_WITHOUT_PROGRESS = 8;
/** A node can wait longer than its idle limit for a slow neighbour or reader, so it hears from the client this often. */
const KEEP_ALIVE_MS = 15_000;

/** By the wall clock, and finer than `Date.now`, so that no two requests of one client are of the same age. */
const timestamp = (): number => performance.timeOrigin + performance.now();

/**
 * One sequence on the swarm, over whichever nodes it has now. It keeps only the tokens. When a node fails, drains or
 * needs its room, the sequence gets a new route, which reads them again.
 */
export class Chain implements RouteListener {
  readonly #settings: ChainSettings;
  readonly #stop = new AbortController();
  readonly #opener: RouteOpener;
  readonly #unwatch: () => void;
  readonly #keepAlive: NodeJS.Timeout;
  /** Every route that is not released yet. */
  readonly #routes = new Set<Route>();
  /** The node that ended a route, and why. */
  readonly #endings = new WeakMap<Route, { peerId: string; error: SepalError }>();
  /** Nodes that gave NaN for this sequence, and would again. */
  readonly #faulty = new Map<string, SepalError>();
  #route: Route | undefined;
  /** Why it has no route. It gets one when the reader next needs a token. */
  #failure: SepalError | undefined;
  #request!: AnswerRequest;
  #counts = noCounts();
  #sinceMs = 0;
  /** The prompt, and every token that has come. */
  #tokens: number[] = [];
  /** For each token that the reader has not taken, what it will add to the counts. */
  readonly #unread = new Fifo<{ drafted: number; wasDrafted: boolean }>();
  #allowedLength = 0;
  #cachedTokens = 0;
  /** The route has given a token. */
  #isAnswering = false;
  /** A route that is still reading when the answer ends is not halted, and so not kept. */
  #halt: 'none' | 'asked' | 'done' = 'none';
  #state: 'answering' | 'moving' | 'finished' | 'kept' = 'answering';
  /** Since the last new token. */
  #failures = 0;
  #refusals = 0;
  #hasReplayed = false;
  #changed: Deferred<void> | undefined;
  #closed: Promise<void> | undefined;

  /** Close it, whether or not `open` succeeds. */
  constructor(settings: ChainSettings) {
    this.#settings = settings;
    this.#opener = new RouteOpener(settings, (...args) => this.#tryOpen(...args), this.#stop.signal);
    this.#unwatch = settings.directory.watch(() => this.#leaveDraining());
    this.#keepAlive = setInterval(() => this.#routes.forEach((route) => route.keepAlive()), KEEP_ALIVE_MS);
  }

  get isOpen(): boolean {
    return !this.#stop.signal.aborted;
  }

  get isWaiting(): boolean {
    return this.#opener.isWaiting;
  }

  get routes(): number {
    return this.#routes.size;
  }

  get unreadTokens(): number {
    return this.#state === 'kept' ? 0 : this.#unread.size;
  }

  /** How many tokens its caches are sure to hold. */
  get cachedTokens(): number {
    return this.#route ? this.#cachedTokens : 0;
  }

  get peerIds(): string[] {
    return peerIdsOf(this.#route?.spans ?? []);
  }

  get canBeCopied(): boolean {
    return this.isOpen && this.#route?.pushTokens !== undefined && !this.#drainingSpan();
  }

  /** Since `open`, or the last `resume`. */
  counts(): ChainCounts {
    return structuredClone(this.#counts);
  }

  /** Waits for busy nodes, but for no others, so that a request that cannot be served fails promptly. */
  async open(request: AnswerRequest): Promise<void> {
    this.#begin(request);
    this.#start(await this.#opener.open(() => this.#need(false), 0), 0);
  }

  /** The nodes that `open` might choose now. */
  plan({ promptIds }: AnswerRequest): Span[] | undefined {
    return findRoute(this.#settings, this.#need(false, promptIds.length));
  }

  /** One try, on these nodes if they have room now. If it resolves to false, the chain can be opened in another way. */
  async openOn(spans: readonly Span[], request: AnswerRequest, original?: Original): Promise<boolean> {
    this.#stop.signal.throwIfAborted();
    this.#begin(request);
    const route = await this.#tryOpen([...spans], false, new Map(), original);
    if (route) this.#start(route, (this.#counts.reusedTokens = route.copiedTokens ?? 0));
    return route !== undefined;
  }

  /** Waits until its nodes have read `length` tokens. Undefined if it fails or waits for room first, or cannot be copied. */
  async whenCached(length: number, signal: AbortSignal | undefined): Promise<Original | undefined> {
    const isOpening = (): boolean => this.isOpen && !this.#route && !this.#failure && !this.isWaiting;
    const isReading = (): boolean => this.canBeCopied && this.cachedTokens < length;
    const unwatch = signal && onAbort(signal, () => this.#notify());
    while (!signal?.aborted && (isOpening() || isReading())) await this.#change();
    unwatch?.();
    signal?.throwIfAborted();
    return this.canBeCopied ? { spans: this.#route!.spans, pushTokens: this.#route!.pushTokens!, length } : undefined;
  }

  /** After `rest` has kept it: answers a prompt whose first `reusedTokens` tokens its caches hold. */
  resume(request: AnswerRequest, reusedTokens: number): void {
    this.#begin(request);
    this.#counts.reusedTokens = reusedTokens;
    this.#route!.setSeniority({ sinceMs: this.#sinceMs, kept: false });
    this.#start(this.#route!, reusedTokens);
  }

  /** The answer's next token. Do not ask for one after an end-of-text token, or at the final length. */
  async next(): Promise<number> {
    for (this.#allowMore(); ; this.#allowMore()) {
      this.#stop.signal.throwIfAborted();
      if (this.#unread.size > 0) break;
      if (this.#failure && this.#state !== 'moving') await this.#recover(this.#failure);
      else await this.#change();
    }
    const id = this.#tokens[this.#readLength]!;
    const { drafted, wasDrafted } = this.#unread.shift()!;
    this.#counts.draftedTokens += drafted;
    this.#counts.keptDraftTokens += Number(wasDrafted);
    return id;
  }

  /** The answer is whole, so the nodes start no further step. Harmless to repeat. */
  stop(): void {
    if (this.#state === 'finished') return;
    this.#state = 'finished';
    this.#halt = 'none';
    if (!this.#route || !this.#isAnswering) return;
    for (const { member } of this.#route.spans) this.#settings.bans.succeed(member.peerId);
    this.#halt = 'asked';
    void this.#route.halt().then(() => {
      this.#halt = 'done';
      this.#notify();
    });
  }

  /** After `stop`: resolves to whether its caches are kept for a next turn. */
  async rest(): Promise<boolean> {
    const canKeep = (): boolean => this.isOpen && this.#route !== undefined && this.#halt !== 'none';
    while (canKeep() && this.#halt === 'asked') await this.#change();
    if (!canKeep() || this.#drainingSpan()) return false;
    this.#state = 'kept';
    this.#opener.onWait = undefined;
    this.#route!.setSeniority({ sinceMs: timestamp(), kept: true });
    return true;
  }

  /** Whatever waits on the chain rejects with `reason`. Resolves when every stream is released. */
  close(reason: SepalError): Promise<void> {
    return (this.#closed ??= this.#close(reason));
  }

  ran(route: Route, report: StepReport): void {
    if (route !== this.#route) return;
    const { ids, drafted, logprobs = [], scores = [] } = report;
    const alternatives = [...logprobs, ...scores].flatMap(({ top }) => top.map(({ id }) => id));
    if ([...ids, ...alternatives].some((id) => id >= this.#settings.vocabSize))
      throw new Error('a token is not in the vocabulary');
    if (this.#tokens.length + ids.length > this.#allowedLength) throw new Error('it runs further than it may');
    this.#request.logprobs.receive(report);
    countStep(this.#counts, report, this.#isAnswering);
    this.#cachedTokens = ids.length > 0 ? this.#tokens.length + ids.length - 1 : this.#cachedTokens + SLICE_TOKENS;
    if (ids.length === 0) return this.#notify();
    for (const [i, id] of ids.entries()) {
      this.#tokens.push(id);
      this.#unread.push({ drafted: i === 0 ? drafted : 0, wasDrafted: i < ids.length - 1 });
    }
    this.#isAnswering = true;
    this.#failures = this.#refusals = 0;
    this.#hasReplayed = false;
    this.#notify();
  }

  failed(route: Route, span: Span, error: SepalError): void {
    const { peerId } = span.member;
    const { logger, bans } = this.#settings;
    logger[logLevelOf(error)]({ code: error.code, peerId }, error.message);
    if (isFaulty(error)) this.#faulty.set(peerId, error);
    if (!isBlameless(error) && !this.#needsReplay(error)) bans.fail(peerId, performance.now(), isFaulty(error));
    this.#endings.set(route, { peerId, error });
    if (isHopeless(error) || this.#state === 'kept') return void this.close(error);
    // Every node gets its room back, and the next route may divide the blocks differently.
    this.#release(route, route.abort());
    if (route !== this.#route) return;
    if (!isBusy(error) && !this.#needsReplay(error)) this.#countMove(span, error.code);
    this.#route = undefined;
    this.#failure = error;
    this.#notify();
  }

  get #readLength(): number {
    return this.#tokens.length - this.#unread.size;
  }

  /** A replay needs no rewind, so a node that refuses one again is undoing a NaN, and is left like any that fails. */
  #needsReplay({ code }: SepalError): boolean {
    return code === 'CANNOT_REWIND' && !this.#hasReplayed;
  }

  #begin(request: AnswerRequest): void {
    this.#request = request;
    this.#tokens = [...request.promptIds];
    this.#unread.clear();
    this.#counts = noCounts();
    this.#sinceMs = timestamp();
    this.#state = 'answering';
    this.#opener.onWait = (waiting) => {
      this.#notify();
      request.onWait?.(waiting);
    };
    this.#faulty.clear();
  }

  #start(route: Route, from: number): void {
    this.#stop.signal.throwIfAborted();
    this.#isAnswering = false;
    countRoute(this.#counts, route.spans);
    // A node's error can come right behind its `opened`, before the route has got here.
    this.#failure = this.#endings.get(route)?.error;
    this.#route = this.#failure ? undefined : route;
    this.#cachedTokens = from;
    this.#notify();
    if (this.#failure) return;
    // Reading the tokens always gives one more.
    this.#allowedLength = Math.max(this.#tokens.length + 1, this.#lengthToAllow());
    const { settings, logprobs } = this.#request;
    route.answer(this.#tokens, from, settings, this.#allowedLength, logprobs.unscored());
    this.#leaveDraining();
  }

  #lengthToAllow(): number {
    return Math.min(this.#readLength + this.#settings.maxAheadTokens, this.#request.finalLength(this.#readLength));
  }

  #allowMore(): void {
    if (!this.#route || !this.#isAnswering) return;
    if (this.#allowedLength - this.#readLength > LOW_LEAD * this.#settings.maxAheadTokens) return;
    const length = this.#lengthToAllow();
    if (length > this.#allowedLength) this.#route.allow((this.#allowedLength = length));
  }

  async #recover(error: SepalError): Promise<void> {
    const { failoverTimeoutMs } = this.#settings;
    if (!isBusy(error) && ++this.#failures > MAX_FAILOVERS_WITHOUT_PROGRESS) throw error;
    this.#hasReplayed = this.#needsReplay(error);
    if (isBusy(error)) this.#counts.pauses++;
    // A node that is short of time, not room, takes a session and then refuses its first step.
    if (isBusy(error) && this.#refusals++ > 0) await this.#opener.wait(backoffMs(RETRY, this.#refusals));
    else if (this.#failures > 1) await this.#opener.pause(backoffMs(RETRY, this.#failures));
    const route = await this.#opener.open(() => this.#need(true), failoverTimeoutMs);
    this.#readAgain(route, !isBusy(error) && !this.#hasReplayed);
  }

  #readAgain(route: Route, isFailover: boolean): void {
    const length = this.#tokens.length;
    if (length === this.#request.promptIds.length) this.#counts.reusedTokens = 0;
    if (isFailover) {
      this.#counts.failovers++;
      const peerIds = peerIdsOf(route.spans);
      this.#settings.logger.warn({ peerIds }, `Moved to another route, which reads ${length} tokens again`);
    }
    this.#start(route, 0);
  }

  #countMove(from: Span, code: SepalError['code']): void {
    // A node that fails after the last token has cost the answer nothing.
    if (this.#state === 'finished' || this.#hasLastToken()) return;
    countMove(this.#counts, from, code, this.#tokens.length - this.#request.promptIds.length);
  }

  #drainingSpan(): Span | undefined {
    const draining = this.#settings.directory.members().filter(({ state }) => state === 'draining');
    return this.#route?.spans.find(({ member }) => draining.some(({ peerId }) => peerId === member.peerId));
  }

  /** The nodes have nothing more to give, whatever the reader has yet to take. */
  #hasLastToken(): boolean {
    const { promptIds, settings, finalLength } = this.#request;
    const { length } = this.#tokens;
    return (
      length >= finalLength(this.#readLength) ||
      (length > promptIds.length && settings.endIds.includes(this.#tokens.at(-1)!))
    );
  }

  /** A node that drains goes on serving until the sequence has sessions somewhere else. */
  #leaveDraining(): void {
    const draining = this.isOpen && this.#drainingSpan();
    if (!draining) return;
    if (this.#state === 'kept') void this.close(new SepalError('CALL_ABORTED', 'A node of the kept session has left'));
    else if (this.#state === 'answering' && !this.#hasLastToken()) this.#move(draining).catch(noop);
  }

  async #move(from: Span): Promise<void> {
    this.#state = 'moving';
    const route = await this.#opener.openIfFree(this.#need(false));
    const isWanted = this.#state === 'moving' && !this.#hasLastToken();
    if (this.#state === 'moving') this.#state = 'answering';
    this.#notify();
    const unwanted = route && isWanted ? this.#route : route;
    if (unwanted) this.#release(unwanted, unwanted.close());
    if (!route || !isWanted) return;
    // A route that has failed meanwhile was counted then.
    if (this.#route) this.#countMove(from, 'NODE_DRAINING');
    this.#readAgain(route, true);
  }

  #need(isPaused: boolean, tokens = this.#tokens.length): RouteNeed {
    // An answer that moves plans for twice its length, or it would outgrow one route after another.
    const plannedTokens = this.#counts.route.length > 0 ? Math.min(2 * tokens, this.#settings.maxLength) : tokens;
    return { start: 0, end: this.#settings.modelBlocks, tokens, plannedTokens, isPaused, failed: this.#faulty };
  }

  async #tryOpen(
    spans: Span[],
    waits: boolean,
    failed: Map<string, SepalError>,
    original?: Original,
  ): Promise<Route | undefined> {
    const route = this.#settings.createRoute(spans, this.#settings, this);
    this.#routes.add(route);
    await route.open({ tokens: this.#tokens.length, sinceMs: this.#sinceMs, waits, original }).catch(noop);
    const ending = this.#endings.get(route);
    if (ending) failed.set(ending.peerId, ending.error);
    return !ending && this.isOpen ? route : undefined;
  }

  #release(route: Route, released: Promise<void>): void {
    void released.then(() => this.#routes.delete(route));
  }

  async #close(reason: SepalError): Promise<void> {
    this.#stop.abort(reason);
    this.#unwatch();
    clearInterval(this.#keepAlive);
    this.#notify();
    await Promise.all([...this.#routes].map((route) => route.close()));
    this.#settings.released(this);
  }

  #change(): Promise<void> {
    return (this.#changed ??= deferred()).promise;
  }

  #notify(): void {
    this.#changed?.resolve();
    this.#changed = undefined;
  }
}
