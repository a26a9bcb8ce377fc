// How a node divides its memory between weights and KV cache.
import { SepalError } from '../../errors.js';
import { MB } from '../../limits.js';
import { blockBytes, type Checkpoint, kvBytes, type WeightType } from '../../model/index.js';
import { roundUpToStep } from '../rules/context.js';

interface Wishes {
  readonly weights: WeightType;
  readonly maxMemoryBytes: number;
  /** Blocks that were asked for are held to `maxMemoryBytes` only if that was asked for too. */
  readonly isMemoryGiven: boolean;
  readonly blockCount: number | undefined;
  readonly kvBudgetBytes: number | undefined;
}

const KV_SHARE = 0.2;
const MAX_KV_SHARE_BYTES = 4096 * MB;
/** A node takes fewer blocks to have room for this context. */
const USEFUL_TOKENS = 8192;
/** A node that can run the model alone settles for this one, rather than need a second node. */
const WHOLE_MODEL_TOKENS = 4096;

export function planMemory(
  { name, config }: Checkpoint,
  wishes: Wishes,
): { blockCount: number; kvBudgetBytes: number } {
  const { weights, maxMemoryBytes, isMemoryGiven, blockCount: asked, kvBudgetBytes: given } = wishes;
  const eachBytes = blockBytes(config, weights);
  const leastKvBytes = given ?? Math.min(MAX_KV_SHARE_BYTES, Math.ceil(KV_SHARE * maxMemoryBytes));
  const cacheBytes = (tokens: number): number =>
    roundUpToStep(Math.min(tokens, config.contextTokens)) * kvBytes(config, weights);
  const fitWith = (tokens: number): number => Math.floor(maxMemoryBytes / (eachBytes + cacheBytes(tokens)));

  const most = Math.min(config.blocks, Math.floor((maxMemoryBytes - leastKvBytes) / eachBytes));
  if (most < (asked ?? 1) && (isMemoryGiven || !asked)) {
    const mb = (bytes: number): string => `${Math.ceil(bytes / MB)} MB`;
    const need = `${asked ?? 1} of ${name}'s blocks at ${mb(eachBytes)} each and a KV cache of ${mb(leastKvBytes)}`;
    const ways = 'Take fewer blocks, raise --max-memory, or lower --kv-budget or --weights.';
    throw new SepalError('OUT_OF_MEMORY', `${need} do not fit in ${mb(maxMemoryBytes)}. ${ways}`);
  }
  if (given !== undefined) return { blockCount: asked ?? most, kvBudgetBytes: given };

  const runsAlone = Math.min(most, fitWith(WHOLE_MODEL_TOKENS)) === config.blocks;
  const blockCount = asked ?? (runsAlone ? most : Math.max(1, Math.min(most, fitWith(USEFUL_TOKENS))));
  const spareBytes = Math.floor(maxMemoryBytes - blockCount * eachBytes);
  return { blockCount, kvBudgetBytes: Math.max(leastKvBytes, Math.min(spareBytes, blockCount * cacheBytes(Infinity))) };
}
