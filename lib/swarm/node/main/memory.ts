// How a node divides its memory between weights and KV cache.
import { SepalError } from '../../../errors.js';
import { MB } from '../../../limits.js';
import { blockBytes, type Checkpoint, type WeightType } from '../../../model/index.js';
import { blockCacheBytes, cacheSizes, tokensThatFit } from '../../rules/context.js';
import { movableSizes } from '../../rules/cuts.js';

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

export interface MemoryPlan {
  readonly blockCount: number;
  readonly kvBudgetBytes: number;
  /** For the log, if memory made it take less than the whole model. */
  readonly whyPart?: string | undefined;
}

/** Rounded up, as a flag takes it. */
export const showSize = (bytes: number): string =>
  bytes < MB ? `${Math.ceil(bytes / 1024)}KB` : `${Math.ceil(bytes / MB)}MB`;

function contextOf(
  { config }: Checkpoint,
  weights: WeightType | undefined,
  { blockCount, kvBudgetBytes }: MemoryPlan,
): number {
  return Math.min(config.contextTokens, tokensThatFit({ kvBudgetBytes, ...cacheSizes(config, weights) }, blockCount));
}

const leastTokens = ({ config }: Checkpoint): number => Math.min(LEAST_TOKENS, config.contextTokens);

export function checkContext(checkpoint: Checkpoint, weights: WeightType | undefined, plan: MemoryPlan): void {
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
  const isPart = options.blockCount === undefined && plan.blockCount < checkpoint.config.blocks;
  return { ...plan, whyPart: isPart ? explainPart(checkpoint, options, plan) : undefined };
}

function explainPart(checkpoint: Checkpoint, options: MemoryOptions, plan: MemoryPlan): string {
  const { config } = checkpoint;
  const { weights, maxMemoryBytes, kvBudgetBytes: given } = options;
  const weightBytes = config.blocks * blockBytes(config, weights) + besideBytes(options);
  const wholeBytes = blockCacheBytes(cacheSizes(config, weights), Math.min(WHOLE_MODEL_TOKENS, config.contextTokens));
  const shareBytes = Math.min(MAX_KV_SHARE_BYTES, (weightBytes * KV_SHARE) / (1 - KV_SHARE) + 1);
  const cacheBytes = given ?? Math.max(shareBytes, config.blocks * wholeBytes);
  const ways = [`--max-memory ${Math.ceil((weightBytes + cacheBytes) / MB)}MB`];
  if (weightBytes + leastKvBytesOf(options) <= maxMemoryBytes) {
    const tokens = contextOf(checkpoint, weights, divide(checkpoint, { ...options, blockCount: config.blocks }));
    if (tokens >= leastTokens(checkpoint)) ways.push(`--num-blocks ${config.blocks} for a context of ${tokens} tokens`);
  }
  const beside =
    given === undefined ? `room for a context of ${contextOf(checkpoint, weights, plan)} tokens` : 'its --kv-budget';
  const why = `Taking ${plan.blockCount} of ${config.blocks} blocks, so that ${showSize(maxMemoryBytes)} holds them and ${beside}`;
  return `${why}. Other nodes must serve the rest. To run the model alone, give ${ways.join(', or ')}`;
}

const leastKvBytesOf = ({ kvBudgetBytes, maxMemoryBytes }: MemoryOptions): number =>
  kvBudgetBytes ?? Math.min(MAX_KV_SHARE_BYTES, Math.ceil(KV_SHARE * maxMemoryBytes));

function divide({ name, config }: Checkpoint, options: MemoryOptions): MemoryPlan {
  const { weights, maxMemoryBytes, isMemoryGiven, blockCount: asked, kvBudgetBytes: given } = options;
  const eachBytes = blockBytes(config, weights);
  const leastKvBytes = leastKvBytesOf(options);
  const roomBytes = maxMemoryBytes - besideBytes(options);
  const cacheBytes = (tokens: number): number =>
    blockCacheBytes(cacheSizes(config, weights), Math.min(tokens, config.contextTokens));
  const fitWith = (tokens: number): number => Math.floor(roomBytes / (eachBytes + cacheBytes(tokens)));

  const most = Math.min(config.blocks, Math.floor((roomBytes - leastKvBytes) / eachBytes));
  const sizes = movableSizes(config);
  const fewest = asked ?? sizes[0]!;
  const upTo = (count: number): number => sizes.findLast((size) => size <= count) ?? fewest;
  if (most < fewest && (isMemoryGiven || !asked)) {
    const mb = (bytes: number): string => `${Math.ceil(bytes / MB)} MB`;
    const head = options.headBytes ? `, its output head of ${mb(options.headBytes)}` : '';
    const draft = options.draftBytes ? `, ${mb(options.draftBytes)} for the draft model` : '';
    const need = `${fewest} of ${name}'s blocks at ${mb(eachBytes)} each${head}${draft} and a KV cache of ${mb(leastKvBytes)}`;
    const first = fewest > sizes[0]! ? 'Take fewer blocks, raise' : 'Raise';
    const ways = `${first} --max-memory, or lower --kv-budget or ${config.format === 'gguf' ? 'the quantisation' : '--weights'}.`;
    throw new SepalError('OUT_OF_MEMORY', `${need} do not fit in ${mb(maxMemoryBytes)}. ${ways}`);
  }
  if (given !== undefined) return { blockCount: asked ?? upTo(most), kvBudgetBytes: given };

  const runsAlone = Math.min(most, fitWith(WHOLE_MODEL_TOKENS)) === config.blocks;
  const blockCount = asked ?? (runsAlone ? most : upTo(Math.min(most, fitWith(USEFUL_TOKENS))));
  const spareBytes = Math.floor(roomBytes - blockCount * eachBytes);
  return { blockCount, kvBudgetBytes: Math.max(leastKvBytes, Math.min(spareBytes, blockCount * cacheBytes(Infinity))) };
}
