import { SepalError } from '../../errors.js';
import type { HandlerSession } from '../../pool/types.js';
import type { Metadata } from '../../wire/metadata.js';
import { badMessage } from '../../wire/protobuf.js';
import type { BlockRange } from '../../wire/uids.js';
import type { MainLink } from './main-link.js';
import type { Served } from './step.js';

const MAX_RESERVE_TIMEOUT_MS = 600_000;

/** A session's KV cache as its handler knows it: how long it is, and how much of the budget stands behind it. */
export class CacheAccount {
  readonly #session: HandlerSession;
  readonly #main: MainLink;
  readonly #stepTokens: number;
  readonly #tokenBytes: number;
  readonly #maxLength: number;
  readonly #firstTimeoutMs: number;
  readonly #laterTimeoutMs: number;
  readonly #firstTokens: number;
  #hasSlot = false;
  #reserved = 0;
  #length = 0;

  /** `metadata` is the first request's. */
  constructor(
    session: HandlerSession,
    main: MainLink,
    served: Served,
    blocks: BlockRange,
    metadata: Metadata,
    sequences: number,
  ) {
    const { maxLength, reserve, allocTimeoutSeconds } = metadata;
    if (maxLength === undefined) throw badMessage('The first request must have "max_length" in its metadata');
    if (maxLength > served.contextTokens) {
      throw badMessage(`"max_length" is ${maxLength}, but this model's context is ${served.contextTokens} tokens`);
    }
    this.#session = session;
    this.#main = main;
    this.#stepTokens = served.kvStepTokens;
    this.#tokenBytes = served.kvBytes * (blocks.end - blocks.start) * sequences;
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
    const wanted = Math.ceil(Math.max(length, this.#firstTokens) / this.#stepTokens) * this.#stepTokens;
    if (wanted > this.#reserved || !this.#hasSlot) {
      const timeoutMs = this.#reserved === 0 ? this.#firstTimeoutMs : this.#laterTimeoutMs;
      await this.#main.charge(this.#session, wanted * this.#tokenBytes, timeoutMs);
      this.#hasSlot = true;
    }
    if (wanted > this.#reserved) {
      // The room is granted, so this waits only for the processor to free the caches of sessions that have ended.
      await this.#session.reserve((wanted - this.#reserved) * this.#tokenBytes, { timeoutMs: MAX_RESERVE_TIMEOUT_MS });
      this.#reserved = wanted;
    }
    this.#length = length;
    return position;
  }
}
