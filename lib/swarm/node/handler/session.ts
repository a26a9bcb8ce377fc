import { SepalError } from '../../../errors.js';
import type { HandlerSession } from '../../../pool/types.js';
import type { Metadata } from '../../wire/metadata.js';
import { badMessage } from '../../wire/protobuf.js';
import { blockCacheBytes } from '../../rules/context.js';
import { sizeOf } from '../../rules/ranges.js';
import type { MainLink } from './main-link.js';
import type { Served } from '../step.js';

const MAX_RESERVE_TIMEOUT_MS = 600_000;

/** A session's KV cache as its handler knows it: how long it is, and how much of the budget stands behind it. */
export class CacheAccount {
  readonly #session: HandlerSession;
  readonly #main: MainLink;
  readonly #bytesFor: (tokens: number) => number;
  readonly #maxLength: number;
  readonly #firstTimeoutMs: number;
  readonly #laterTimeoutMs: number;
  readonly #firstTokens: number;
  #hasSlot = false;
  #reservedBytes = 0;
  #length = 0;

  /** `metadata` is the first request's. */
  constructor(session: HandlerSession, main: MainLink, served: Served, metadata: Metadata, sequences: number) {
    const { maxLength, reserve, allocTimeoutSeconds } = metadata;
    if (maxLength === undefined) throw badMessage('The first request must have "max_length" in its metadata');
    if (maxLength > served.contextTokens) {
      throw badMessage(`"max_length" is ${maxLength}, but this model's context is ${served.contextTokens} tokens`);
    }
    this.#session = session;
    this.#main = main;
    // A token takes a cell in every loaded block, whichever of them its session uses.
    this.#bytesFor = (tokens): number => sequences * sizeOf(served.blocks) * blockCacheBytes(served, tokens);
    this.#maxLength = maxLength;
    // A Petals client cannot recover from a refusal in mid-answer, so it gets all that it asks for, or nothing, now.
    this.#firstTokens = Math.min(reserve ?? maxLength, maxLength);
    const usualMs = reserve === undefined ? 0 : served.reserveTimeoutMs;
    this.#laterTimeoutMs = served.reserveTimeoutMs;
    this.#firstTimeoutMs = Math.min(Math.ceil((allocTimeoutSeconds ?? usualMs / 1000) * 1000), MAX_RESERVE_TIMEOUT_MS);
  }

  /** Makes room for a step, and returns the position of its first token. */
  async advance(tokens: number, position = this.#length): Promise<number> {
    if (position > this.#length) {
      throw badMessage(`"start_from_position" is ${position}, but the session has only ${this.#length} tokens`);
    }
    const length = position + tokens;
    if (length > this.#maxLength) {
      throw new SepalError('SESSION_FULL', `This step ends at token ${length}, past "max_length" (${this.#maxLength})`);
    }
    const wanted = this.#bytesFor(Math.max(length, this.#firstTokens));
    if (wanted > this.#reservedBytes || !this.#hasSlot) {
      const timeoutMs = this.#reservedBytes === 0 ? this.#firstTimeoutMs : this.#laterTimeoutMs;
      await this.#main.charge(this.#session, wanted, timeoutMs);
      this.#hasSlot = true;
    }
    if (wanted > this.#reservedBytes) {
      // The room is granted, so this waits only for the processor to free the caches of sessions that have ended.
      await this.#session.reserve(wanted - this.#reservedBytes, { timeoutMs: MAX_RESERVE_TIMEOUT_MS });
      this.#reservedBytes = wanted;
    }
    this.#length = length;
    return position;
  }
}
