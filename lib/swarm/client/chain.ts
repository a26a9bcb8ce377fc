import { setTimeout as sleep } from 'node:timers/promises';
import { type Deferred, deferred, noop } from '../../async.js';
import { type Backoff, backoffMs } from '../../backoff.js';
import { type ErrorCode, SepalError } from '../../errors.js';
import type { BlockRange } from '../wire/uids.js';
import type { Logger } from '../log.js';
import { sizeOf } from '../rules/ranges.js';
import type { Span } from '../rules/routing.js';
import { Hop, type HopListener, type HopSettings, type Reply } from '../../petals/client/hop.js';
import { Pipeline, type StageCounts } from '../../petals/client/pipeline.js';
import { findRoute, type RouteNeed, type RouteSettings, whyNoRoute } from './routes.js';

export interface ChainSettings extends HopSettings, RouteSettings {
  readonly logger: Logger;
  readonly pushes: boolean;
  readonly failoverTimeoutMs: number;
  readonly released: (chain: Chain) => void;
}

export interface RouteEntry extends BlockRange, StageCounts {
  readonly peerId: string;
  readonly address: string;
}

export interface ChainCounts {
  /** Of the prompt's tokens, how many came from a kept cache, and were not read again. */
  reusedTokens: number;
  /** Steps, over all nodes, that ran from a pushed copy. */
  pushesUsed: number;
  /** Spans that were moved to other nodes. */
  failovers: number;
  /** How often busy nodes made it give up its caches, and wait to be read again. */
  pauses: number;
  route: RouteEntry[];
}

/** The request itself is wrong, so no other node would take it. */
const HOPELESS = new Set<ErrorCode>(['BAD_MESSAGE', 'INVALID_ARGUMENT', 'SESSION_FULL', 'UNSUPPORTED_TENSOR']);
/** Others hold the node's room for now. */
const FULL = new Set<ErrorCode>(['BUDGET_FULL', 'TOO_MANY_SESSIONS', 'PEER_LIMIT']);
/** These say nothing bad of the node. */
const BLAMELESS = new Set<ErrorCode>([
  ...FULL,
  'NODE_DRAINING',
  'BLOCKS_NOT_SERVED',
  'IDLE_TIMEOUT',
  'BUDGET_EXCEEDED',
  'REPLAY_NEEDED',
]);
/** Nodes that take a session and then fail on it, time after time. */
const MAX_FAILOVERS_WITHOUT_PROGRESS = 8;
const RETRY: Backoff = { firstMs: 50, maxMs: 2000 };
/** A node can wait longer than its idle limit for a slow neighbour, so it hears from the client this often. */
const KEEP_ALIVE_MS = 15_000;

/** Called with true when a request begins to wait for its turn on busy nodes, and with false when it has it. */
export type WaitListener = (waiting: boolean) => void;

const isBusy = ({ status }: SepalError): boolean => status === 429;
const lacksRoom = (error: SepalError): boolean => isBusy(error) || error.code === 'BUDGET_EXCEEDED';
/** By the wall clock, and finer than `Date.now`, so that no two requests of one client are of the same age. */
const timestamp = (): number => performance.timeOrigin + performance.now();

/**
 * One sequence's sessions, on nodes that together cover the model. It replaces any that fails or drains. When nodes
 * have no room, it gives up all its sessions, waits for its turn and replays.
 */
export class Chain implements HopListener {
  protected readonly settings: ChainSettings;
  readonly #stop = new AbortController();
  /** Every hop that is not released yet, also those that are being opened or closed. */
  readonly #hops = new Set<Hop>();
  /** Nodes that gave NaN for this sequence, and would again. */
  readonly #faulty = new Map<string, SepalError>();
  readonly #unwatch: () => void;
  readonly #keepAlive: NodeJS.Timeout;
  #pipeline: Pipeline<Hop> | undefined;
  #promptTokens = 0;
  #sinceMs = 0;
  #onWait: WaitListener | undefined;
  #waiting = false;
  #failovers = 0;
  #pauses = 0;
  /** It has given up all its sessions in mid-answer. */
  #isPaused = false;
  #resting = false;
  #closed: Promise<void> | undefined;
  #changed: Deferred<void> | undefined;
  #repairing = false;
  #swarmChanged = true;
  /** Since the last new token. */
  #failures = 0;
  #refusals = 0;
  /** Its last repair since then was for a cache that could not rewind. */
  #hasReplayed = false;

  /** Close it, whether or not `open` succeeds. */
  constructor(settings: ChainSettings) {
    this.settings = settings;
    this.#unwatch = settings.directory.watch(() => {
      this.#swarmChanged = true;
      this.#repair();
    });
    this.#keepAlive = setInterval(() => this.#hops.forEach((hop) => hop.keepAlive()), KEEP_ALIVE_MS);
  }

  get isOpen(): boolean {
    return !this.#stop.signal.aborted;
  }

  get isWaiting(): boolean {
    return this.#waiting;
  }

  get tokens(): number {
    return this.#pipeline?.tokens ?? 0;
  }

  /** Since `open`, or the last `resume`. */
  counts(): ChainCounts {
    const route = (this.#pipeline?.hops ?? []).map((hop) => {
      const { member, start, end } = hop.span;
      return { peerId: member.peerId, address: member.address, start, end, ...this.#pipeline!.counts(hop) };
    });
    const { pushesUsed = 0, reusedTokens = 0 } = this.#pipeline ?? {};
    return { pushesUsed, reusedTokens, failovers: this.#failovers, pauses: this.#pauses, route };
  }

  /** Waits for busy nodes, but for no others, so that a request that cannot be served fails promptly. */
  async open(promptTokens: number, onWait: WaitListener | undefined): Promise<void> {
    const { hiddenSize, frameTokens, logitsSize } = this.settings;
    this.#begin(promptTokens, onWait);
    this.#pipeline = new Pipeline(await this.#takeTurn(0), hiddenSize, frameTokens, logitsSize);
    this.#repair();
  }

  submit(hidden: Float32Array): void {
    this.#stop.signal.throwIfAborted();
    this.#pipeline!.submit(hidden);
  }

  /** The last token's hidden state, as soon as the last node has answered all that was submitted. */
  async output(): Promise<Float32Array> {
    const pipeline = this.#pipeline!;
    await this.#until(() => pipeline.finished === pipeline.steps);
    return pipeline.output!;
  }

  /** Waits for the earlier nodes' last replies, against which the last pushes are checked. */
  async settle(): Promise<void> {
    const pipeline = this.#pipeline!;
    await this.#until(() => pipeline.isSettled || pipeline.hops.some((hop) => hop.error));
    for (const { error, span } of pipeline.hops) if (!error) this.settings.bans.succeed(span.member.peerId);
  }

  /** Between two turns, a chain that needs repair closes instead. Returns false if it is not fit to keep. */
  rest(): boolean {
    this.#resting = this.isOpen && !this.#repairing && this.#pipeline!.isSettled;
    this.#onWait = undefined;
    if (this.#resting) for (const hop of this.#pipeline!.hops) hop.setSeniority(timestamp(), true);
    return this.#resting;
  }

  /** After `rest`: the next step follows the first `tokens` tokens. */
  resume(tokens: number, promptTokens: number, onWait: WaitListener | undefined): void {
    this.#resting = false;
    this.#begin(promptTokens, onWait);
    for (const hop of this.#pipeline!.hops) hop.setSeniority(this.#sinceMs, false);
    this.#pipeline!.rewind(tokens);
  }

  /** Whatever waits on the chain rejects with `reason`. Resolves when every stream is released. */
  close(reason: SepalError): Promise<void> {
    return (this.#closed ??= this.#close(reason));
  }

  reply(hop: Hop, { step, hidden, pushChecksum }: Reply): void {
    const pipeline = this.#pipeline!;
    const { finished } = pipeline;
    pipeline.receive(hop, step, hidden, pushChecksum);
    if (pipeline.mismatch) void this.close(pipeline.mismatch);
    if (pipeline.finished > finished) {
      this.#failures = this.#refusals = 0;
      this.#hasReplayed = false;
    }
    this.#notify();
  }

  failed(hop: Hop): void {
    const { code, message } = hop.error!;
    const { peerId } = hop.span.member;
    const isFaulty = code === 'BAD_OUTPUT';
    this.settings.logger[isFaulty ? 'warn' : FULL.has(code) ? 'debug' : 'info']({ code, peerId }, message);
    if (isFaulty) this.#faulty.set(peerId, hop.error!);
    if (HOPELESS.has(code)) void this.close(hop.error!);
    else if (!BLAMELESS.has(code) && !this.#needsReplay(hop.error!))
      this.settings.bans.fail(peerId, performance.now(), isFaulty);
    this.#notify();
    this.#repair();
  }

  protected createHop(span: Span): Hop {
    return new Hop(span, this.settings, this);
  }

  /** The hops in order, or none if the chain is closed or a step is under way. */
  protected settledHops(): Hop[] {
    return this.isOpen && this.#pipeline!.isSettled ? this.#pipeline!.hops : [];
  }

  /** A replay needs no rewind, so a node that refuses one again is undoing a NaN, and is left like any that fails. */
  #needsReplay({ code }: SepalError): boolean {
    return code === 'CANNOT_REWIND' && !this.#hasReplayed;
  }

  #begin(promptTokens: number, onWait: WaitListener | undefined): void {
    this.#promptTokens = promptTokens;
    this.#onWait = onWait;
    this.#sinceMs = timestamp();
    this.#failovers = this.#pauses = 0;
    this.#faulty.clear();
  }

  async #close(reason: SepalError): Promise<void> {
    const idle = this.#pipeline?.isSettled ? this.#pipeline.hops : [];
    this.#stop.abort(reason);
    this.#unwatch();
    clearInterval(this.#keepAlive);
    this.#notify();
    await Promise.all([...this.#hops].map((hop) => (idle.includes(hop) ? hop.close() : hop.abort())));
    this.settings.released(this);
  }

  async #until(condition: () => boolean): Promise<void> {
    for (;;) {
      this.#stop.signal.throwIfAborted();
      if (condition()) return;
      await (this.#changed ??= deferred()).promise;
    }
  }

  #notify(): void {
    this.#changed?.resolve();
    this.#changed = undefined;
  }

  /** One repair at a time, so each sees its neighbours as they are. */
  #repair(): void {
    if (this.#repairing || !this.#pipeline || this.#stop.signal.aborted) return;
    this.#repairing = true;
    this.#repairAll(this.#pipeline).catch((error: SepalError) => this.close(error));
  }

  async #repairAll(pipeline: Pipeline<Hop>): Promise<void> {
    const { directory } = this.settings;
    let leaving: Hop[] = [];
    for (;;) {
      if (this.#swarmChanged) {
        this.#swarmChanged = false;
        const draining = directory.members().filter(({ state }) => state === 'draining');
        leaving = pipeline.hops.filter(({ span }) => draining.some(({ peerId }) => peerId === span.member.peerId));
      }
      const hop = pipeline.hops.find(({ error }) => error) ?? leaving.shift();
      if (!hop || this.#stop.signal.aborted) break;
      if (this.#resting) throw new SepalError('CALL_ABORTED', 'A node of the kept session has left');
      if (hop.error) await this.#failOver(pipeline, hop, hop.error);
      // A node that drains goes on serving until there is somewhere else to go.
      else if (pipeline.hops.includes(hop) && findRoute(this.settings, this.#need(hop.span)))
        await this.#replace(pipeline, hop, 0).catch(noop);
    }
    this.#repairing = false;
  }

  async #failOver(pipeline: Pipeline<Hop>, hop: Hop, error: SepalError): Promise<void> {
    if (!isBusy(error) && ++this.#failures > MAX_FAILOVERS_WITHOUT_PROGRESS) throw error;
    // The other nodes could not rewind either, so they all start again together.
    const replays = (this.#hasReplayed = this.#needsReplay(error));
    if (!replays && !lacksRoom(error)) {
      if (pipeline.finished > 0 && this.#failures > 1) await this.#pause(backoffMs(RETRY, this.#failures + 1));
      try {
        return await this.#replace(pipeline, hop, this.settings.failoverTimeoutMs);
      } catch (why) {
        if (!lacksRoom(why as SepalError)) throw why;
      }
    }
    // Every node gets its room back meanwhile, and the next route may divide the blocks differently.
    const old = pipeline.hops;
    for (const each of old) this.#release(each);
    if (isBusy(error)) this.#pauses++;
    else if (!replays) this.#failovers++;
    // A node that is short of time, not room, takes a session and then refuses its first step.
    if (isBusy(error) && this.#refusals++ > 0) await this.#wait(backoffMs(RETRY, this.#refusals + 1));
    this.#isPaused = true;
    pipeline.replace(old, await this.#takeTurn(this.settings.failoverTimeoutMs));
    this.#isPaused = false;
  }

  /** Opens hops for the whole model: on nodes that have room now, or else in the line of those that are full. */
  async #takeTurn(timeoutMs: number): Promise<Hop[]> {
    for (let tries = 0; ; tries++) {
      const startMs = performance.now();
      try {
        const hops = await this.#cover({ start: 0, end: this.settings.modelBlocks }, undefined, timeoutMs, tries > 0);
        this.#setWaiting(false);
        return hops;
      } catch (error) {
        // The reason for a close can be a 429 too.
        if (!this.isOpen || !isBusy(error as SepalError)) throw error;
        // Time in a node's line counts, so only refusals that come at once slow the asking.
        await this.#wait(backoffMs(RETRY, tries + 1) - (performance.now() - startMs));
      }
    }
  }

  #wait(ms: number): Promise<void> {
    this.#setWaiting(true);
    return this.#pause(Math.max(0, ms));
  }

  #setWaiting(waiting: boolean): void {
    if (waiting === this.#waiting || !this.isOpen) return;
    this.#waiting = waiting;
    this.#onWait?.(waiting);
  }

  #pause(ms: number): Promise<void> {
    return sleep(ms, undefined, { signal: this.#stop.signal }).catch(noop);
  }

  async #replace(pipeline: Pipeline<Hop>, old: Hop, timeoutMs: number): Promise<void> {
    const index = pipeline.hops.indexOf(old);
    const hops = await this.#cover(old.span, pipeline.hops[index + 1], timeoutMs);
    if (this.settings.pushes) pipeline.hops[index - 1]?.pushTo(hops[0]!);
    pipeline.replace([old], hops);
    // A draining node would wait for the return of a session that was only cut off.
    this.#release(old, old.error ? old.abort() : old.close());
    this.#failovers++;
    const { start, end } = old.span;
    const peerIds = hops.map(({ span }) => span.member.peerId);
    this.settings.logger.info({ peerIds }, `Moved blocks ${start}:${end}, and replaying ${pipeline.tokens} tokens`);
  }

  /** Opens hops for a range. Nodes that have not failed in this attempt come first; the rest only until the deadline. */
  async #cover(range: BlockRange, next: Hop | undefined, timeoutMs: number, waits = false): Promise<Hop[]> {
    const { signal } = this.#stop;
    const deadlineMs = performance.now() + timeoutMs;
    const isSpan = sizeOf(range) < this.settings.modelBlocks;
    let failed = new Map<string, SepalError>();
    for (let refreshes = 0; ;) {
      signal.throwIfAborted();
      const need = this.#need(range, failed);
      const spans = findRoute(this.settings, need);
      const hops = spans && (await this.#tryOpen(spans, next, waits, failed));
      if (hops) return hops;
      if (spans) continue;
      const busy = [...failed.values()].find(isBusy);
      if (busy) throw busy;
      if (refreshes > 0) {
        const error = whyNoRoute(this.settings, need);
        // Waiting mends no faulty node, and a span that does not fit may do so in a route that is planned anew.
        if (error.code === 'BAD_OUTPUT' || (isSpan && lacksRoom(error)) || performance.now() >= deadlineMs) throw error;
        await this.#pause(backoffMs(RETRY, refreshes));
        failed = new Map();
      }
      // A node whose connection broke gets a second try, if the refresh finds it again.
      for (const [peerId, { code }] of failed) if (/^PEER_(LOST|UNREACHABLE)$/.test(code)) failed.delete(peerId);
      refreshes++;
      await this.#refresh();
    }
  }

  async #refresh(): Promise<void> {
    let result: { error?: unknown } | undefined;
    const done = (outcome: typeof result): void => {
      result = outcome;
      this.#notify();
    };
    this.settings.directory.refresh().then(
      () => done({}),
      (error: unknown) => done({ error }),
    );
    await this.#until(() => result !== undefined);
    if (result!.error) throw result!.error;
  }

  async #tryOpen(
    spans: Span[],
    next: Hop | undefined,
    waits: boolean,
    failed: Map<string, SepalError>,
  ): Promise<Hop[] | undefined> {
    const reservation = { tokens: this.#tokensToReserve(), sinceMs: this.#sinceMs, waits };
    const hops = spans.map((span) => this.createHop(span));
    const pushTarget = (i: number): Hop | undefined => (this.settings.pushes ? (hops[i + 1] ?? next) : undefined);
    for (const hop of hops) this.#hops.add(hop);
    try {
      await Promise.all(hops.map((hop, i) => hop.open(reservation, pushTarget(i))));
      return hops;
    } catch {
      for (const { error, span } of hops) if (error) failed.set(span.member.peerId, error);
      for (const hop of hops) this.#release(hop);
      return undefined;
    }
  }

  #tokensToReserve(): number {
    return Math.max(this.#promptTokens, this.tokens);
  }

  #need({ start, end }: BlockRange, failed = new Map<string, SepalError>()): RouteNeed {
    const tokens = this.#tokensToReserve();
    // An answer that moves plans for twice its length, or it would outgrow one route after another.
    const plannedTokens = this.#pipeline ? Math.min(2 * tokens, this.settings.maxLength) : tokens;
    return {
      start,
      end,
      tokens,
      plannedTokens,
      isPaused: this.#isPaused,
      failed: new Map([...this.#faulty, ...failed]),
    };
  }

  #release(hop: Hop, ended = hop.abort()): void {
    void ended.then(() => this.#hops.delete(hop));
  }
}
