import { SepalError } from '../../../errors.js';
import { sum } from '../../../sum.js';
import { runBatch } from '../../blocks/batch.js';
import { KvCache, Sequence } from '../../blocks/cache.js';
import { SLICE_TOKENS } from '../../blocks/input.js';
import { SOLITARY } from '../../blocks/sessions.js';
import type { Part } from '../../engine/context.js';
import { llama } from '../../engine/llama.js';
import { idRows } from '../../head/protocol.js';
import type { DraftLife } from '../step.js';
import { CACHE_TOKENS, MAX_SESSIONS, SESSION_TOKENS, tokenBytes } from './sizes.js';

/** What the draft model has read of one session. */
interface Reading {
  readonly sequence: Sequence;
  /** Where `ids` start in the session. */
  first: number;
  readonly ids: number[];
}

export interface DraftStep {
  /** How many tokens it read. */
  readonly tokens: number;
  /** Of the next token. Undefined if there is more to read. */
  readonly logits: Float32Array | undefined;
}

/**
 * A draft model and its KV cache, on the processor's thread. It reads only the end of a long session, which bounds
 * both its memory and the time before its first guess. What it forgets, it reads again when it is next asked.
 */
export class DraftModel implements Disposable {
  /** The most that it reads of a session that it does not know. */
  readonly startTokens: number;
  readonly #sessionTokens: number;
  readonly #part: Part;
  readonly #cache: KvCache;
  readonly #cachedTokens: Int32Array;
  /** By session, the least recently used first. */
  readonly #readings = new Map<number, Reading>();

  constructor({ handles, config, weights, cachedTokens }: DraftLife) {
    const cellBytes = tokenBytes(config, weights);
    const isSolitary = SOLITARY.has(config.architecture);
    this.#part = handles.part;
    this.#cache = new KvCache(handles, { bytes: CACHE_TOKENS * cellBytes, cellBytes, stateBytes: 0, isSolitary });
    this.#cachedTokens = cachedTokens;
    // Past a sliding window it could not rewind.
    this.#sessionTokens = Math.min(SESSION_TOKENS, config.contextTokens, llama.model_n_swa(handles.model) || Infinity);
    this.startTokens = Math.ceil(this.#sessionTokens / 4);
  }

  /** The sessions that it holds tokens of. */
  get sessions(): number[] {
    return [...this.#readings.keys()];
  }

  /**
   * Reads on towards the end of `tokens` and `drafts`, by one slice at most. Undefined if it failed, which must not
   * fail the answer.
   */
  step(session: number, tokens: readonly number[], drafts: readonly number[]): DraftStep | undefined {
    const { hiddenSize, vocabSize, blocks } = this.#part;
    const length = tokens.length + drafts.length;
    const idAt = (position: number): number => tokens[position] ?? drafts[position - tokens.length]!;
    try {
      const { sequence, first, ids } = this.#rewind(session, length, idAt);
      const from = first + ids.length;
      const slice = Array.from({ length: Math.min(SLICE_TOKENS, length - from) }, (_, i) => idAt(from + i));
      this.#makeRoom(slice.length);
      // The large model may have more unused rows than this one.
      const known = slice.map((id) => (id < vocabSize ? id : 0));
      const step = { sequence, hidden: idRows(known, hiddenSize), start: 0, end: blocks };
      const logits = runBatch(this.#cache, this.#part, [step]).get(step);
      if (logits instanceof Float32Array) {
        ids.push(...slice);
        Atomics.store(this.#cachedTokens, 0, this.#countTokens());
        return { tokens: slice.length, logits: from + slice.length === length ? logits : undefined };
      }
    } catch (error) {
      if (!(error instanceof SepalError)) throw error;
    }
    this.#forget(session);
    return undefined;
  }

  release(session: number): void {
    if (!this.#readings.has(session)) return;
    this.#forget(session);
    this.#cache.shrink();
  }

  [Symbol.dispose](): void {
    this.#cache[Symbol.dispose]();
  }

  /** Keeps what still matches the session. The last token is always left to read, because its logits are needed. */
  #rewind(session: number, length: number, idAt: (position: number) => number): Reading {
    const reading = this.#readings.get(session) ?? { sequence: new Sequence(), first: 0, ids: [] };
    const { sequence, first, ids } = reading;
    this.#readings.delete(session);
    this.#readings.set(session, reading);
    let kept = 0;
    while (kept < ids.length && first + kept < length - 1 && ids[kept] === idAt(first + kept)) kept++;
    // Drafts can put a reading that has just begun a little further behind than it started.
    const isFarBehind = length - first - kept > this.startTokens + SLICE_TOKENS;
    if (kept === 0 || isFarBehind || length - first > this.#sessionTokens || !this.#cache.rewind(sequence, kept)) {
      this.#cache.remove(sequence);
      reading.first = Math.max(0, length - this.startTokens);
      kept = 0;
    }
    ids.length = kept;
    return reading;
  }

  /** The session that needs the room is the last in the table, and always fits alone. */
  #makeRoom(moreTokens: number): void {
    for (const session of this.#readings.keys()) {
      if (this.#readings.size <= MAX_SESSIONS && this.#countTokens() + moreTokens <= CACHE_TOKENS) return;
      this.#forget(session);
    }
  }

  #forget(session: number): void {
    this.#cache.remove(this.#readings.get(session)!.sequence);
    this.#readings.delete(session);
    Atomics.store(this.#cachedTokens, 0, this.#countTokens());
  }

  #countTokens(): number {
    return sum([...this.#readings.values()].map(({ ids }) => ids.length));
  }
}
