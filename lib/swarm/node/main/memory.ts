// How a node divides its memory between weights and KV cache.
import { SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import { blockBytes, type Checkpoint, type WeightType } from '../../../model/index.js';
import type { BlockRange } from '../../wire/uids.js';
import type { Capacity } from '../../rules/capacity.js';
import { blockCacheBytes, cacheSizes, tokensThatFit } from '../../rules/context.js';
import { movableSizes } from '../../rules/cuts.js';
import { sizeOf } from '../../rules/ranges.js';

/** What a node holds beside its blocks if it has the last one, or must leave room for if it may move there. */
export interface BesideBlocks {
  readonly headBytes?: number | undefined;
  /** The draft model's weights and its cache. */
  readonly draftBytes?: number | undefined;
}

export const besideBytes = ({ headBytes = 0, draftBytes = 0 }: BesideBlocks): number => headBytes + draftBytes;

interface MemoryOptions extends BesideBlocks {
  readonly weights?: WeightType | undefined;
  readonly maxMemoryBytes: number;
  /** Blocks that were asked for are held to `maxMemoryBytes` only if that was asked for too. */
  readonly isMemoryGiven: boolean;
  readonly blockCount: number | undefined;
  readonly kvBudgetBytes?: number | undefined;
}

const KV_SHARE = 0.2;
const MAX_KV_SHARE_BYTES = 4096 * MB;
/** A node takes fewer blocks to have room for this context. */
const USEFUL_TOKENS = 8192;
/** A node that can run the model alone settles for this one, rather than need a second node. */
const WHOLE_MODEL_TOKENS = 4096;
/** Fewer would hardly hold a chat template. */
const LEAST_TOKENS = 64;

interface Division {
  readonly blockCount: number;
  readonly kvBudgetBytes: number;
}

/** Its own two figures are for the longest range that ends the model. */
export interface MemoryPlan extends Division {
  /** Of a node that is free to take any number of blocks. */
  readonly capacity?: Capacity | undefined;
  /** With fewer blocks, such a node has more room for the cache. */
  readonly kvBudgetFor: (blocks: BlockRange) => number;
  /** For the log, if memory made it take less than the whole model. */
  readonly whyPart?: string | undefined;
}

/** Rounded up, as a flag takes it. */
export const showSize = (bytes: number): string =>
  bytes < MB ? `${Math.ceil(bytes / 1024)}KB` : `${Math.ceil(bytes / MB)}MB`;

function contextOf(
  { config }: Checkpoint,
  weights: WeightType | undefined,
  { blockCount, kvBudgetBytes }: Division,
): number {
  return Math.min(config.contextTokens, tokensThatFit({ kvBudgetBytes, ...cacheSizes(config, weights) }, blockCount));
}

const leastTokens = ({ config }: Checkpoint): number => Math.min(LEAST_TOKENS, config.contextTokens);

export function checkContext(checkpoint: Checkpoint, weights: WeightType | undefined, plan: Division): void {
  const [tokens, least] = [contextOf(checkpoint, weights, plan), leastTokens(checkpoint)];
  if (tokens >= least) return;
  const leastBytes = plan.blockCount * blockCacheBytes(cacheSizes(checkpoint.config, weights), least);
  const holds = `A KV budget of ${showSize(plan.kvBudgetBytes)} holds ${tokens} tokens for ${plan.blockCount} block(s)`;
  const ways = `Give --kv-budget ${showSize(leastBytes)} or more, with the --max-memory for it, or take fewer blocks.`;
  throw new SepalError('INVALID_ARGUMENT', `${holds}, and a node needs room for ${least}. ${ways}`);
}

export function planMemory(checkpoint: Checkpoint, options: MemoryOptions): MemoryPlan {
  const plan = divide(checkpoint, options);
  checkContext(checkpoint, options.weights, plan);
  const { config } = checkpoint;
  const fixed = { ...plan, kvBudgetFor: () => plan.kvBudgetBytes };
  if (options.blockCount !== undefined) return fixed;
  // A model that refuses some numbers of blocks cannot be cut to fit a gap.
  const capacity = config.refusedSizes.length > 0 ? undefined : capacityOf(checkpoint, options, plan.blockCount);
  const isPart = plan.blockCount < config.blocks;
  const whyPart = isPart ? explainPart(checkpoint, options, capacity?.blocks ?? plan.blockCount) : undefined;
  if (!capacity) return { ...fixed, whyPart };
  const kvBudgetFor = (blocks: BlockRange): number =>
    budgetOf(checkpoint, blocks.end === config.blocks ? options : withoutHead(options), sizeOf(blocks));
  return { ...plan, capacity, kvBudgetFor, whyPart };
}

const withoutHead = (options: MemoryOptions): MemoryOptions => ({ ...options, headBytes: 0, draftBytes: 0 });

function capacityOf(checkpoint: Checkpoint, options: MemoryOptions, withHead: number): Capacity {
  const { kvBudgetBytes: given } = options;
  const { config } = checkpoint;
  const fit =
    given === undefined
      ? mostWithContext(checkpoint, withoutHead(options), USEFUL_TOKENS)
      : Math.min(mostBlocks(checkpoint, withoutHead(options)), given / cacheBytes(checkpoint, options, LEAST_TOKENS));
  const blocks = config.cuts.findLast((cut) => cut <= fit && cut < config.blocks) ?? 0;
  return { blocks: Math.max(blocks, withHead), withHead };
}

function explainPart(checkpoint: Checkpoint, options: MemoryOptions, count: number): string {
  const { config } = checkpoint;
  const { weights, maxMemoryBytes, kvBudgetBytes: given } = options;
  const weightBytes = config.blocks * blockBytes(config, weights) + besideBytes(options);
  const wholeBytes = cacheBytes(checkpoint, options, WHOLE_MODEL_TOKENS);
  const shareBytes = Math.min(MAX_KV_SHARE_BYTES, (weightBytes * KV_SHARE) / (1 - KV_SHARE) + 1);
  const budgetBytes = given ?? Math.max(shareBytes, config.blocks * wholeBytes);
  const ways = [`--max-memory ${Math.ceil((weightBytes + budgetBytes) / MB)}MB`];
  if (weightBytes + leastKvBytesOf(options) <= maxMemoryBytes) {
    const tokens = contextOf(checkpoint, weights, divide(checkpoint, { ...options, blockCount: config.blocks }));
    if (tokens >= leastTokens(checkpoint)) ways.push(`--num-blocks ${config.blocks} for a context of ${tokens} tokens`);
  }
  const beside = given === undefined ? 'room for a context' : 'its --kv-budget';
  const why = `Taking up to ${count} of ${config.blocks} blocks, so that ${showSize(maxMemoryBytes)} holds them and ${beside}`;
  return `${why}. Other nodes must serve the rest. To run the model alone, give ${ways.join(', or ')}`;
}

const leastKvBytesOf = ({ kvBudgetBytes, maxMemoryBytes }: MemoryOptions): number =>
  kvBudgetBytes ?? Math.min(MAX_KV_SHARE_BYTES, Math.ceil(KV_SHARE * maxMemoryBytes));

/** Of one sequence in one block. */
const cacheBytes = ({ config }: Checkpoint, { weights }: MemoryOptions, tokens: number): number =>
  blockCacheBytes(cacheSizes(config, weights), Math.min(tokens, config.contextTokens));

const roomBytes = (options: MemoryOptions): number => options.maxMemoryBytes - besideBytes(options);

/** That fit beside the least KV budget. */
function mostBlocks({ config }: Checkpoint, options: MemoryOptions): number {
  const fit = (roomBytes(options) - leastKvBytesOf(options)) / blockBytes(config, options.weights);
  return Math.min(config.blocks, Math.floor(fit));
}

function mostWithContext(checkpoint: Checkpoint, options: MemoryOptions, tokens: number): number {
  const eachBytes = blockBytes(checkpoint.config, options.weights) + cacheBytes(checkpoint, options, tokens);
  return Math.min(mostBlocks(checkpoint, options), Math.floor(roomBytes(options) / eachBytes));
}

function budgetOf(checkpoint: Checkpoint, options: MemoryOptions, blockCount: number): number {
  const spareBytes = Math.floor(roomBytes(options) - blockCount * blockBytes(checkpoint.config, options.weights));
  const wantedBytes = Math.min(spareBytes, blockCount * cacheBytes(checkpoint, options, Infinity));
  return options.kvBudgetBytes ?? Math.max(leastKvBytesOf(options), wantedBytes);
}

function divide(checkpoint: Checkpoint, options: MemoryOptions): Division {
  const { name, config } = checkpoint;
  const { weights, maxMemoryBytes, isMemoryGiven, blockCount: asked, kvBudgetBytes: given } = options;
  const most = mostBlocks(checkpoint, options);
  const sizes = movableSizes(config);
  const fewest = asked ?? sizes[0]!;
  const upTo = (count: number): number => sizes.findLast((size) => size <= count) ?? fewest;
  if (most < fewest && (isMemoryGiven || !asked)) {
    const mb = (bytes: number): string => `${Math.ceil(bytes / MB)} MB`;
    const head = options.headBytes ? `, its output head of ${mb(options.headBytes)}` : '';
    const draft = options.draftBytes ? `, ${mb(options.draftBytes)} for the draft model` : '';
    const need = `${fewest} of ${name}'s blocks at ${mb(blockBytes(config, weights))} each${head}${draft} and a KV cache of ${mb(leastKvBytesOf(options))}`;
    const first = fewest > sizes[0]! ? 'Take fewer blocks, raise' : 'Raise';
    const ways = `${first} --max-memory, or lower --kv-budget or ${config.format === 'gguf' ? 'the quantisation' : '--weights'}.`;
    throw new SepalError('OUT_OF_MEMORY', `${need} do not fit in ${mb(maxMemoryBytes)}. ${ways}`);
  }
  const runsAlone = mostWithContext(checkpoint, options, WHOLE_MODEL_TOKENS) === config.blocks;
  const fit = given !== undefined || runsAlone ? most : mostWithContext(checkpoint, options, USEFUL_TOKENS);
  const blockCount = asked ?? upTo(fit);
  return { blockCount, kvBudgetBytes: budgetOf(checkpoint, options, blockCount) };
}
