import { invalid, SepalError } from '../../../errors.js';
import { MB, resolveLimits } from '../../../limits.js';
import { deviceMemory, deviceSpeed } from '../../../model/device-memory.js';
import { type Checkpoint, headBytes, openCheckpoint } from '../../../model/index.js';
import { checkLoadOptions, type Threads } from '../../../model/options.js';
import { checkRange } from '../../../model/ranges.js';
import { checkDraft } from '../../../model/steps/draft-model/check.js';
import { type Draft, draftBytes } from '../../../model/steps/draft-model/sizes.js';
import type { ProcessorOptions } from '../../../compute/types.js';
import type { BlockRange } from '../../wire/uids.js';
import { MODEL_OPTIONS, type ModelOptions } from '../../model.js';
import { JOIN_OPTIONS, type NetworkOptions } from '../../discovery/network.js';
import { movableSizes } from '../../rules/cuts.js';
import { sizeOf } from '../../rules/ranges.js';
import { type DevicePlan, planOnDevice } from './device.js';

export interface NodeLimits {
  /** Handler threads, 2 by default. */
  handlers: number;
  /** For weights and KV cache. By default, 70% of what the device has free. */
  maxMemoryBytes: number;
  /** For the KV cache. By default, enough for the model's context, if that fits. */
  kvBudgetBytes: number;
  /** How long a session waits for a slot or for KV cache before `BUDGET_FULL`. 10 s by default. */
  reserveTimeoutMs: number;
  /** 4,096 by default. Past it, Sepal's clients wait in line, and others get 429. */
  maxSessions: number;
  /** The same for one peer, 512 by default. */
  maxPeerSessions: number;
  /** The share of the KV budget that one peer may hold while others want room. 75 by default. */
  maxPeerKvPercent: number;
  /** 20,000 by default. Past it, a peer's steps wait, its pushes are refused, and its new sessions get 429. */
  maxPeerFramesPerSecond: number;
  /** 64 MB by default. A larger frame gets 413. */
  maxFrameBytes: number;
  /** Ends a session that gets no step. 5 minutes by default. Sepal's client keeps its sessions alive. */
  idleTimeoutMs: number;
  /** A client that is silent for this long loses its sessions. 10 s by default. */
  heartbeatTimeoutMs: number;
  /** The processor is replaced if a call takes this long, and ten times what a full batch should. 20 s by default. */
  stallTimeoutMs: number;
  /** How long requests get to finish or move before the node stops or changes its blocks. 30 s by default. */
  drainTimeoutMs: number;
  /** The least time between two moves, unless blocks are missing. 2 minutes by default. */
  cooldownMs: number;
}

export interface NodeOptions extends Partial<NodeLimits>, ModelOptions, NetworkOptions {
  /** ggml's threads, 1 by default. They spin while they wait for each other, so each needs a core of its own. */
  threads?: Threads | undefined;
  /** Pins the node to these. `end` is excluded. */
  blocks?: BlockRange | undefined;
  /** How many to take, where the swarm is weakest. Without this or `blocks`, a share that fits its memory and speed. */
  numBlocks?: number | undefined;
  /** A small model with the same vocabulary, given as `model` is. It drafts while the node has the last block. */
  draft?: string | Checkpoint | undefined;
  /** False allows no drafts in any answer that passes through this node. */
  drafts?: boolean | undefined;
  /** For testing a swarm: the share of outgoing pushes to drop at random. */
  pushLoss?: number | undefined;
  /** Changes the model's processor before each load: its scheduler limits, or a module that wraps it. */
  wrapProcessor?: ((processor: ProcessorOptions) => ProcessorOptions) | undefined;
}

const OWN_OPTIONS = [
  'listen',
  'announce',
  'open',
  'threads',
  'blocks',
  'numBlocks',
  'draft',
  'drafts',
  'pushLoss',
  'wrapProcessor',
];

/** `kvBudgetBytes` is that of the node's blocks, and changes only while none are loaded. */
export type PlannedLimits = NodeLimits & Omit<DevicePlan, 'kvBudgetBytes'> & { readonly speed?: number | undefined };

/** What is fixed for the life of a node. */
export interface NodeSettings {
  readonly options: NodeOptions;
  readonly limits: PlannedLimits;
  readonly checkpoint: Checkpoint;
  readonly draft: Draft | undefined;
}

/** The defaults for memory depend on the model and the device, so `withMemoryPlan` sets them. */
export function nodeLimits(options: NodeOptions): NodeLimits {
  const { threads = 1, pushLoss = 0, blocks, numBlocks, draft, drafts = true } = options;
  checkLoadOptions({ ...options, threads });
  if (!(pushLoss >= 0 && pushLoss <= 1)) throw invalid('pushLoss', 'from 0 to 1', pushLoss);
  if (blocks && numBlocks !== undefined) throw new SepalError('INVALID_ARGUMENT', 'Give blocks or numBlocks, not both');
  if (typeof drafts !== 'boolean') throw invalid('drafts', 'true or false', drafts);
  if (draft !== undefined && !(typeof draft === 'string' ? draft : draft?.identity)) {
    throw invalid('draft', 'a name on the hub, a GGUF file, a folder or a checkpoint', draft);
  }
  if (draft && !drafts) throw new SepalError('INVALID_ARGUMENT', 'Give a draft model or drafts: false, not both');
  const defaults: NodeLimits = {
    handlers: 2,
    maxMemoryBytes: 0,
    kvBudgetBytes: 0,
    reserveTimeoutMs: 10_000,
    maxSessions: 4096,
    maxPeerSessions: 512,
    maxPeerKvPercent: 75,
    maxPeerFramesPerSecond: 20_000,
    maxFrameBytes: 64 * MB,
    idleTimeoutMs: 300_000,
    heartbeatTimeoutMs: 10_000,
    stallTimeoutMs: 20_000,
    drainTimeoutMs: 30_000,
    cooldownMs: 120_000,
  };
  const whole = [1, Number.MAX_SAFE_INTEGER] as const;
  return resolveLimits(options, defaults, [...MODEL_OPTIONS, ...JOIN_OPTIONS, ...OWN_OPTIONS], {
    maxMemoryBytes: whole,
    kvBudgetBytes: whole,
    reserveTimeoutMs: [0, 600_000],
    maxSessions: [1, 65_536],
    maxPeerKvPercent: [1, 100],
    heartbeatTimeoutMs: [1000, Infinity],
    drainTimeoutMs: [0, Infinity],
    cooldownMs: [0, Infinity],
  });
}

export function checkBlocks({ start, end }: BlockRange, checkpoint: Checkpoint): BlockRange {
  checkRange(checkpoint, { start, end });
  return { start, end };
}

function checkCount(count: number | undefined, { name, config }: Checkpoint): number | undefined {
  const sizes = movableSizes(config);
  if (count === undefined || sizes.includes(count)) return count;
  const legal =
    sizes.length === config.blocks
      ? `from 1 to ${config.blocks}`
      : new Intl.ListFormat('en', { type: 'disjunction' }).format(sizes.map(String));
  throw invalid('The number of blocks', `${legal} for ${name}`, count);
}

/** A node that is not pinned may move to it. */
const mayHaveLastBlock = ({ blocks }: NodeOptions, { config }: Checkpoint): boolean =>
  !blocks || blocks.end === config.blocks;

/** Refuses one that does not suit the model, before any weights are fetched. */
export async function openDraft(options: NodeOptions, model: Checkpoint): Promise<Draft | undefined> {
  const { draft, weights, onProgress, signal, logger } = options;
  if (draft === undefined) return undefined;
  const checkpoint = typeof draft === 'string' ? await openCheckpoint(draft, { onProgress, signal }) : draft;
  await checkDraft(model, checkpoint, { onProgress, signal });
  if (!mayHaveLastBlock(options, model)) {
    logger?.warn({}, `${checkpoint.name} is not loaded, because only the node with the last block drafts`);
  }
  return { checkpoint, weights: checkpoint.gguf ? undefined : weights };
}

/** Adds the device, how many blocks the node can take, and the KV budget beside them. */
export async function withMemoryPlan(
  options: NodeOptions,
  limits: NodeLimits,
  checkpoint: Checkpoint,
  draft: Draft | undefined,
): Promise<PlannedLimits> {
  const { blocks, numBlocks, weights, threads = 1 } = options;
  const blockCount = blocks ? sizeOf(checkBlocks(blocks, checkpoint)) : checkCount(numBlocks, checkpoint);
  const beside = mayHaveLastBlock(options, checkpoint)
    ? { headBytes: headBytes(checkpoint.config, weights), draftBytes: draft ? draftBytes(draft) : 0 }
    : {};
  const plan = await planOnDevice(checkpoint, { ...options, ...beside, blockCount }, deviceMemory);
  const speed = plan.capacity && (await deviceSpeed(plan.device, threads));
  return { ...limits, ...plan, speed };
}
