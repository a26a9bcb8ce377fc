import { invalid, show } from '../../errors.js';
import { badMessage } from './protobuf.js';

/** `end` is excluded. */
export interface BlockRange {
  readonly start: number;
  readonly end: number;
}

/** The deepest models have a few hundred. */
const MAX_BLOCKS = 4_096;
const INDEX = /^(0|[1-9]\d{0,8})$/;

/** The name that Python peers give a Llama repository: `Maykeye/TinyLLama-v0` gives `TinyLLama-v0-hf`. */
export function defaultPrefix(repository: string): string {
  const name = repository.slice(repository.lastIndexOf('/') + 1).replaceAll(/[.\s]/g, '-');
  return name.endsWith('-hf') ? name : `${name}-hf`;
}

export const isPrefix = (text: unknown): boolean => typeof text === 'string' && /^[^.\s\p{Cc}]{1,512}$/u.test(text);

/** A request's `uid`: every block to run, as `prefix.index`, with single spaces between. */
export function formatUids(prefix: string, { start, end }: BlockRange): string {
  if (!isPrefix(prefix)) throw invalid('A block prefix', 'a name without dots or spaces', prefix);
  if (!(start >= 0 && end > start && end - start <= MAX_BLOCKS)) {
    throw invalid('A block range', `from 1 to ${MAX_BLOCKS} blocks`, { start, end });
  }
  return Array.from({ length: end - start }, (_, i) => `${prefix}.${start + i}`).join(' ');
}

/** Takes only consecutive blocks of this model, in order. Whether they are served here is the caller's check. */
export function parseUids(uids: string, prefix: string): BlockRange {
  const chain = uids.split(' ', MAX_BLOCKS + 1);
  if (chain.length > MAX_BLOCKS) throw badMessage(`A request may name at most ${MAX_BLOCKS} blocks`);
  let start = 0;
  for (const [i, uid] of chain.entries()) {
    const index = uid.slice(prefix.length + 1);
    if (!uid.startsWith(`${prefix}.`) || !INDEX.test(index)) {
      throw badMessage(`A block UID here is "${prefix}." and a number, not ${show(uid)}`);
    }
    if (i === 0) start = Number(index);
    else if (Number(index) !== start + i) {
      throw badMessage(`Blocks must be consecutive and in order, but block ${index} follows ${start + i - 1}`);
    }
  }
  return { start, end: start + chain.length };
}
