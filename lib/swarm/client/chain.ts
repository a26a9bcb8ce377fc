import { setTimeout as sleep } from 'node:timers/promises';
import { type Deferred, deferred, noop } from '../../async.js';
import { type ErrorCode, SepalError } from '../../errors.js';
import { KV_STEP_TOKENS } from '../../model/sizes.js';
import type { BlockRange } from '../../wire/uids.js';
import type { Directory } from '../directory.js';
import type { Logger } from '../log.js';
import type { PetalsChain } from '../petals/chain.js';
import type { PetalsNetwork } from '../petals/network.js';
import type { Bans } from '../rules/bans.js';
import { sizeOf } from '../rules/ranges.js';
import { pickRoute, type Span } from '../rules/routing.js';
import { Hop, type HopListener, type HopSettings, type Reply } from './hop.js';
import { Pipeline, type StageCounts } from './pipeline.js';

export interface ChainSettings extends HopSettings {
  readonly directory: Directory;
  readonly petals?: PetalsNetwork | undefined;
  readonly bans: Bans;
  readonly logger: Logger;
  readonly modelBlocks: number;
  readonly pushes: boolean;
  readonly failoverTimeoutMs: number;
  /** Frees the client's kept caches, and says whether there were any. */
  readonly makeRoom: () => Promise<boolean>;
  readonly released: (chain: Chain) => void;
}

export interface RouteEntry extends BlockRange, StageCounts {
  readonly peerId: string;
  readonly address: string;
}

export interface ChainCounts {
  /** Steps, over all nodes, that ran from a pushed copy. */
  pushesUsed: number;
  /** Spans that were moved to other nodes. */
  failovers: number;
  route: RouteEntry[];
}

/** The request itself is wrong, so no other node would take it. */
const HOPELESS = new Set<ErrorCode>(['BAD_MESSAGE', 'INVALID_ARGUMENT', 'SESSION_FULL', 'UNSUPPORTED_TENSOR']);
/** These say nothing bad of the node. */
const BLAMELESS = new Set<ErrorCode>([
  'NODE_DRAINING',
  'BLOCKS_NOT_SERVED',
  'IDLE_TIMEOUT',
  'BUDGET_EXCEEDED',
  'REPLAY_NEEDED',
]);
/** Nodes that take a session and then fail on it, time after time. */
const MAX_FAILOVERS_WITHOUT_PROGRESS = 8;
const FIRST_PAUSE_MS = 50;
const MAX_PAUSE_MS = 2000;
/** A node can wait longer than its idle limit for a slow neighbour, so it hears from the client this often. */
const KEEP_ALIVE_MS = 15_000;

/** One sequence's sessions, on nodes that together cover the model. It replaces any that fails or drains. */
export class Chain implements HopListener {
  readonly #settings: ChainSettings;
  readonly #stop = new AbortController();
  /** Every hop that is not released yet, also those that are being opened or closed. */
  readonly #hops = new Set<Hop>();
  /** Nodes whose budget is too small for this sequence over so many blocks. */
  readonly #tooSmall = new Map<string, { blocks: number; error: SepalError }>();
  readonly #petals: PetalsChain | undefined;
  readonly #unwatch: () => void;
  readonly #keepAlive: NodeJS.Timeout;
  #pipeline: Pipeline<Hop> | undefined;
  #promptTokens = 0;
  #failovers = 0;
  #resting = false;
  #closed: Promise<void> | undefined;
  #changed: Deferred<void> | undefined;
  #repairing = false;
  #swarmChanged = true;
  #fruitless = 0;

  /** Close it, whether or not `open` succeeds. */
  constructor(settings: ChainSettings) {
    this.#settings = settings;
    this.#petals = settings.petals?.chain();
    this.#unwatch = settings.directory.watch(() => {
      this.#swarmChanged = true;
      this.#repair();
    });
    this.#keepAlive = setInterval(() => this.#pipeline?.hops.forEach((hop) => hop.keepAlive()), KEEP_ALIVE_MS);
  }

  get isOpen(): boolean {
    return !this.#stop.signal.aborted;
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
    return { pushesUsed: this.#pipeline?.pushesUsed ?? 0, failovers: this.#failovers, route };
  }

  /** Tries each route once, so that a request that cannot be served fails promptly. */
  async open(promptTokens: number): Promise<void> {
    this.#promptTokens = promptTokens;
    const { modelBlocks, hiddenSize, frameTokens } = this.#settings;
    const hops = await this.#cover({ start: 0, end: modelBlocks }, undefined, 0);
    this.#pipeline = new Pipeline(hops, hiddenSize, frameTokens);
    this.#repair();
  }

  submit(hidden: Float32Array): void {
    this.#stop.signal.throwIfAborted();
    const pipeline = this.#pipeline!;
    if (this.#petals && this.#settings.pushes && pipeline.isSettled) this.#petals.aimPushes(pipeline.hops);
    pipeline.submit(hidden);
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
    for (const { error, span } of pipeline.hops) if (!error) this.#settings.bans.succeed(span.member.peerId);
  }

  /** Between two turns, a chain that needs repair closes instead. Returns false if it is not fit to keep. */
  rest(): boolean {
    return (this.#resting = this.isOpen && !this.#repairing && this.#pipeline!.isSettled);
  }

  /** After `rest`: the next step follows the first `tokens` tokens. */
  resume(tokens: number, promptTokens: number): void {
    this.#resting = false;
    this.#failovers = 0;
    this.#promptTokens = promptTokens;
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
    if (pipeline.finished > finished) this.#fruitless = 0;
    this.#notify();
  }

  failed(hop: Hop): void {
    const { code, message } = hop.error!;
    const { peerId } = hop.span.member;
    this.#settings.logger.info({ code, peerId }, message);
    if (code === 'BUDGET_EXCEEDED') this.#tooSmall.set(peerId, { blocks: sizeOf(hop.span), error: hop.error! });
    if (HOPELESS.has(code)) void this.close(hop.error!);
    else if (!BLAMELESS.has(code)) this.#settings.bans.fail(peerId, performance.now());
    this.#notify();
    this.#repair();
  }

  async #close(reason: SepalError): Promise<void> {
    const idle = this.#pipeline?.isSettled ? this.#pipeline.hops : [];
    this.#stop.abort(reason);
    this.#unwatch();
    clearInterval(this.#keepAlive);
    this.#notify();
    await Promise.all([...this.#hops].map((hop) => (idle.includes(hop) ? hop.close() : hop.abort())));
    this.#settings.released(this);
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
    const { directory } = this.#settings;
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
      else if (pipeline.hops.includes(hop) && this.#route(hop.span)) await this.#replace(pipeline, hop, 0).catch(noop);
    }
    this.#repairing = false;
  }

  async #failOver(pipeline: Pipeline<Hop>, hop: Hop, error: SepalError): Promise<void> {
    if (++this.#fruitless > MAX_FAILOVERS_WITHOUT_PROGRESS) throw error;
    // A new request that is refused goes elsewhere, or fails promptly. An answer under way is worth waiting for.
    const refused = error.status === 429;
    if (pipeline.finished > 0 && this.#fruitless > 1) await this.#pause(FIRST_PAUSE_MS * 2 ** this.#fruitless);
    await this.#replace(pipeline, hop, refused && pipeline.finished === 0 ? 0 : this.#settings.failoverTimeoutMs);
  }

  #pause(ms: number): Promise<void> {
    return sleep(Math.min(ms, MAX_PAUSE_MS), undefined, { signal: this.#stop.signal }).catch(noop);
  }

  async #replace(pipeline: Pipeline<Hop>, old: Hop, timeoutMs: number): Promise<void> {
    const index = pipeline.hops.indexOf(old);
    const hops = await this.#cover(old.span, pipeline.hops[index + 1], timeoutMs);
    if (this.#settings.pushes) pipeline.hops[index - 1]?.pushTo(hops[0]!);
    pipeline.replace(old, hops);
    this.#release(old);
    this.#failovers++;
    const { start, end } = old.span;
    const peerIds = hops.map(({ span }) => span.member.peerId);
    this.#settings.logger.info({ peerIds }, `Moved blocks ${start}:${end}, and replaying ${pipeline.tokens} tokens`);
  }

  /** Opens hops for a range. Nodes that have not failed in this attempt come first; the rest only until the deadline. */
  async #cover(range: BlockRange, next: Hop | undefined, timeoutMs: number): Promise<Hop[]> {
    const { signal } = this.#stop;
    const deadlineMs = performance.now() + timeoutMs;
    const failed = new Map<string, SepalError>();
    let pauseMs = 0;
    for (;;) {
      signal.throwIfAborted();
      const spans = this.#route(range, failed);
      const hops = spans && (await this.#tryOpen(spans, next, failed));
      if (hops) return hops;
      const isFull = [...failed.values()].some(({ code }) => code === 'BUDGET_FULL');
      if (isFull && (await this.#settings.makeRoom())) failed.clear();
      if (spans) continue;
      if (pauseMs > 0) {
        const error = this.#whyNot(range, failed);
        if (error.code === 'BUDGET_EXCEEDED' || performance.now() >= deadlineMs) throw error;
        await this.#pause(pauseMs);
        failed.clear();
      }
      // A node whose connection broke gets a second try, if the refresh finds it again.
      for (const [peerId, { code }] of failed) if (/^PEER_(LOST|UNREACHABLE)$/.test(code)) failed.delete(peerId);
      pauseMs = Math.min(MAX_PAUSE_MS, 2 * pauseMs || FIRST_PAUSE_MS);
      await this.#refresh();
    }
  }

  async #refresh(): Promise<void> {
    let result: { error?: unknown } | undefined;
    const done = (outcome: typeof result): void => {
      result = outcome;
      this.#notify();
    };
    this.#settings.directory.refresh().then(
      () => done({}),
      (error: unknown) => done({ error }),
    );
    await this.#until(() => result !== undefined);
    if (result!.error) throw result!.error;
  }

  async #tryOpen(spans: Span[], next: Hop | undefined, failed: Map<string, SepalError>): Promise<Hop[] | undefined> {
    const hops = spans.map(
      (span) => this.#petals?.hop(span, this.#settings, this) ?? new Hop(span, this.#settings, this),
    );
    const pushTarget = (i: number): Hop | undefined => (this.#settings.pushes ? (hops[i + 1] ?? next) : undefined);
    for (const hop of hops) this.#hops.add(hop);
    try {
      await Promise.all(hops.map((hop, i) => hop.open(this.#tokensToReserve(), pushTarget(i))));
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

  /** Throws if blocks are missing. */
  #pick({ start, end }: BlockRange, isOut: (peerId: string) => boolean): Span[] {
    const { directory, bans } = this.#settings;
    const members = directory.members().filter(({ peerId }) => !isOut(peerId));
    const tokens = Math.ceil(this.#tokensToReserve() / KV_STEP_TOKENS) * KV_STEP_TOKENS;
    return pickRoute(members, { start, end, tokens }, bans, performance.now(), Math.random);
  }

  /** A node that was too small may still take a shorter span. */
  #route(range: BlockRange, failed = new Map<string, SepalError>()): Span[] | undefined {
    const tooSmall = this.#tooSmall;
    const fits = (span: Span): boolean => sizeOf(span) < (tooSmall.get(span.member.peerId)?.blocks ?? Infinity);
    try {
      const spans = this.#pick(range, (peerId) => failed.has(peerId) && failed.get(peerId)!.code !== 'BUDGET_EXCEEDED');
      if (spans.every(fits)) return spans;
      return this.#pick(range, (peerId) => failed.has(peerId) || tooSmall.has(peerId));
    } catch {
      return undefined;
    }
  }

  /** Blocks that nobody announces are missing. If somebody does, its own error says more. */
  #whyNot(range: BlockRange, failed: Map<string, SepalError>): SepalError {
    try {
      this.#pick(range, () => false);
    } catch (error) {
      const { code, message } = error as SepalError;
      const [first, ...more] = this.#settings.directory.absentees();
      const absent = first && ` ${more.length + 1} known node(s) cannot be used from here. The first: ${first.reason}`;
      return new SepalError(code, message + (absent ?? ''));
    }
    return [...failed.values()].at(-1) ?? [...this.#tooSmall.values()].at(-1)!.error;
  }

  #release(hop: Hop): void {
    void hop.abort().then(() => this.#hops.delete(hop));
  }
}
