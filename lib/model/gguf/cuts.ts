// Where a model may be split.
import type { ModelConfig } from '../types.js';
import { type Shape, splitRule, WINDOW_PATTERN } from './rules.js';
import { type Gguf, isByBlock, numberOf } from './types.js';

/** From 0 to `blocks`. The last part takes what is left over, so that every part has a whole period. */
export const cutsEvery = (period: number, blocks: number): number[] => [
  ...Array.from({ length: Math.max(1, Math.floor(blocks / period)) }, (_, index) => index * period),
  blocks,
];

/** Each part has both kinds of block, since libllama aborts on a cache that no block uses. */
function cutsByKind(kinds: readonly boolean[]): number[] {
  const ends: number[] = [];
  for (let block = 1; block < kinds.length; block++) {
    if ((ends.at(-1) ?? 0) < block && kinds[block] !== kinds[block - 1]) ends.push(block + 1);
  }
  return [0, ...ends.slice(0, -1), kinds.length];
}

/** libllama takes some sizes from the first block's entry in a list, and in a slice another block is first. */
function hasOnlyKnownLists(model: Gguf, known: readonly string[]): boolean {
  const prefix = `${model.architecture}.`;
  return Object.entries(model.keys).every(([key, { value }]) => {
    if (typeof value !== 'object' || !key.startsWith(prefix) || key.endsWith('_sections')) return true;
    const isKnown = known.includes(key.slice(prefix.length)) || value.every((each) => each === value[0]);
    return isKnown && isByBlock(model, key);
  });
}

/** Undefined for a model that runs only whole. */
export function findCuts(model: Gguf, shape: Shape): Pick<ModelConfig, 'cuts' | 'refusedSizes'> | undefined {
  const rule = splitRule(model);
  const { blocks } = shape;
  if (!rule || rule.refuses?.(model, shape)) return undefined;
  // A model that loops runs more blocks than it stores.
  if (blocks !== numberOf(model, 'block_count')! - (numberOf(model, 'nextn_predict_layers') ?? 0)) return undefined;
  const { period = 1, periodKey, kinds, starts, lists = [] } = rule;
  if (!hasOnlyKnownLists(model, [WINDOW_PATTERN, kinds ?? '', starts ?? '', ...lists])) return undefined;

  const valueOf = (key: string | undefined): unknown => key && model.keys[`${model.architecture}.${key}`]?.value;
  const list = valueOf(kinds ?? starts);
  let cuts = cutsEvery(period, blocks);
  if (Array.isArray(list)) {
    const flags = list.slice(0, blocks).map(Boolean);
    cuts = kinds ? cutsByKind(flags) : cuts.filter((block) => block === 0 || (flags[block] ?? true));
  } else {
    const given = valueOf(periodKey);
    if (kinds && (!periodKey || (kinds !== periodKey && list !== undefined))) return undefined;
    if (typeof given === 'number' && given !== period) return undefined;
  }
  return { cuts, refusedSizes: rule.refusedSizes?.(model) ?? [] };
}
