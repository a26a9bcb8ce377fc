import { noop } from '../../../async.js';
import { MB } from '../../../limits.js';
import type { GrantMemory } from '../../../model/blocks/grants.js';
import { SLICE_TOKENS } from '../../../model/blocks/input.js';
import { type StepsProcessor, stepsProcessor } from '../../../model/steps/load.js';
import { asLoaded } from '../../../model/steps/unsplit.js';
import { physicalCores } from '../../../model/machine.js';
import { showDevice } from '../../../model/options.js';
import { ownFile } from '../../../own-file.js';
import { HandlerPool } from '../../../pool/caller/pool.js';
import type { ProcessorOptions } from '../../../compute/types.js';
import type { ThreadHealth } from '../../../threads/supervisor.js';
import type { BlockRange } from '../../wire/uids.js';
import { type Logger, SILENT } from '../../log.js';
import { prefixOf } from '../../wire/prefix.js';
import { cacheSizes } from '../../rules/context.js';
import type { HandlerLinks } from './handler-links.js';
import type { NodeSettings } from './options.js';
import { MAX_WAITING_SESSIONS } from './peers.js';
import type { Served } from '../served.js';

export interface BlockPoolSettings extends NodeSettings {
  /** The handler module, if it is not Sepal's own. */
  readonly handler: URL | undefined;
  readonly grants: GrantMemory;
  readonly links: HandlerLinks;
  readonly hasSessions: () => boolean;
  /** After each change to a thread. */
  readonly onHealth: (modelRuns: boolean) => void;
}

/** A client has a few steps in flight at most, so a session's queues need far less than the pool's default. */
const MAX_QUEUED_STEPS = 64;
/** The most that a processor takes. */
const MAX_QUEUED_TASKS = 65_536;
/** A wait this short costs little where larger batches gain nothing, and halves the calls where they do. */
const REGROUP_PERCENT = 15;
/** A wider model's prompts come in larger frames, and as many of them should be able to wait. */
const QUEUED_SLICES = 128;
const MIN_QUEUED_BYTES = 16 * MB;
const WATCH_MS = 500;
/** A call is stalled once it has taken this many times what the largest batch should. */
const STALL_MARGIN = 10;

/** One loaded range of blocks: the model's processor, and the pool in front of it. */
export class BlockPool {
  readonly pool: HandlerPool;
  readonly served: Served;
  /** Tokens a second through one block, as measured at start-up. */
  readonly throughput: number | undefined;
  readonly #model: StepsProcessor;
  readonly #timer: NodeJS.Timeout;
  #closed = false;

  static async load(settings: BlockPoolSettings, blocks: BlockRange, signal: AbortSignal): Promise<BlockPool> {
    const { options, limits, draft, handler, grants, links } = settings;
    const checkpoint = asLoaded(settings.checkpoint, blocks.end - blocks.start);
    const { weights, onProgress, wrapProcessor = (same): ProcessorOptions => same } = options;
    const { threads = 1 } = options;
    const { kvBudgetBytes: budgetBytes, reserveTimeoutMs, device, whyNotGpu } = limits;
    // The budget gives out the slots, and a session that waits for one is in the pool already.
    const maxSessions = limits.maxSessions + MAX_WAITING_SESSIONS;
    const { config } = checkpoint;
    const served: Served = {
      prefix: prefixOf(checkpoint.name, options.dhtPrefix),
      identity: checkpoint.identity,
      blocks,
      modelBlocks: config.blocks,
      cuts: config.cuts,
      vocabSize: config.vocabSize,
      hiddenSize: config.hiddenSize,
      contextTokens: config.contextTokens,
      ...cacheSizes(config, weights),
      reserveTimeoutMs,
      grants,
      badOutputAt: new BigInt64Array(new SharedArrayBuffer(8)),
    };
    const model = await stepsProcessor(checkpoint, {
      ...blocks,
      weights,
      threads,
      budgetBytes,
      grants,
      device,
      draft,
      drafts: options.drafts,
      onProgress,
      signal,
    });
    const count = threads === 'auto' ? physicalCores() : threads;
    const onThreads = model.device.kind === 'cpu' ? `, on ${threads === 'auto' ? 'up to ' : ''}${count} thread(s)` : '';
    const message = `The blocks run on ${showDevice({ ...model.device, ...(whyNotGpu && { whyNotGpu }) })}${onThreads}`;
    options.logger?.info({ device: model.device.name, threads: count }, message);
    if (draft && blocks.end === config.blocks) options.logger?.info({}, `${draft.checkpoint.name} drafts for them`);
    let pool: HandlerPool | undefined;
    try {
      const maxQueuedBytes = Math.max(MIN_QUEUED_BYTES, QUEUED_SLICES * SLICE_TOKENS * 4 * config.hiddenSize);
      const processor = wrapProcessor({
        ...model.processor,
        regroupPercent: REGROUP_PERCENT,
        maxQueuedTasks: Math.min(maxSessions, MAX_QUEUED_TASKS),
        maxQueuedBytes,
      });
      pool = await HandlerPool.start({
        handler: handler ?? ownFile('swarm/node/handler/entry.js'),
        data: served,
        handlerData: () => links.connect(),
        processor,
        size: limits.handlers,
        maxSessions,
        maxPayloadBytes: limits.maxFrameBytes,
        maxQueueEntries: MAX_QUEUED_STEPS,
        idleTimeoutMs: limits.idleTimeoutMs,
        startTimeoutMs: Infinity, // Loading a large model from a slow disk is not a hang.
        signal,
      });
      const { throughput } = (await pool.stats()).scheduler!;
      return new BlockPool(settings, pool, served, throughput, processor.maxBatchCost ?? 1, model);
    } catch (error) {
      await pool?.destroy();
      await model.dispose();
      throw error;
    }
  }

  private constructor(
    { options, limits, hasSessions, onHealth }: BlockPoolSettings,
    pool: HandlerPool,
    served: Served,
    tokensPerSecond: number | undefined,
    batchTokens: number,
    model: StepsProcessor,
  ) {
    const { logger = SILENT } = options;
    this.pool = pool;
    this.served = served;
    this.throughput = tokensPerSecond && tokensPerSecond * (served.blocks.end - served.blocks.start);
    this.#model = model;
    pool.on('warning', ({ code, message }) => logger.warn({ code }, message));
    pool.on('sessionError', ({ code, message }, session) =>
      logger[code === 'BAD_OUTPUT' ? 'warn' : 'info']({ code, session }, message),
    );
    pool.on('threadExit', (thread, { code, message }) => this.#closed || logger.warn({ ...thread, code }, message));
    const isLost = ({ kind, state, failing }: ThreadHealth): boolean =>
      state !== 'ready' && kind === 'processor' && failing;
    const checkHealth = (): unknown => this.#closed || onHealth(!pool.health().threads.some(isLost));
    pool.on('threadExit', checkHealth).on('threadReady', checkHealth).on('warning', checkHealth);
    const stallMs = Math.max(
      limits.stallTimeoutMs,
      (STALL_MARGIN * 1000 * batchTokens) / (tokensPerSecond ?? Infinity),
    );
    this.#timer = this.#watch(stallMs, hasSessions, logger);
  }

  get grammarPositions(): number {
    return this.#model.grammarPositions();
  }

  get draftCacheTokens(): number {
    return this.#model.draftCacheTokens();
  }

  /** All of its memory comes back. Its sessions have been ended. */
  async close(): Promise<void> {
    this.#closed = true;
    clearInterval(this.#timer);
    await this.pool.destroy();
    await this.#model.dispose();
  }

  /**
   * The main thread's heartbeats go on while the model hangs, so the model's progress is watched here. Replacing the
   * processor ends its sessions, and their clients go elsewhere. It counts timer ticks, not clock time, so a
   * suspended machine is not taken for a stall.
   */
  #watch(stallMs: number, hasSessions: () => boolean, logger: Logger): NodeJS.Timeout {
    let batches = -1;
    let stuckMs = 0;
    let running = false;
    const check = async (): Promise<void> => {
      const { counts, gauges } = (await this.pool.stats()).scheduler!;
      running = gauges.runningCalls > 0;
      stuckMs = running && counts.batches === batches ? stuckMs + WATCH_MS : 0;
      batches = counts.batches;
      if (stuckMs < stallMs) return;
      logger.warn({}, `The model has made no progress for ${Math.round(stuckMs / 1000)} s, and is being reloaded`);
      stuckMs = 0;
      await this.pool.restart({ kind: 'processor', index: 0 });
    };
    return setInterval(() => {
      if (running || hasSessions()) check().catch(noop);
    }, WATCH_MS);
  }
}
