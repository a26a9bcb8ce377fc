import { setTimeout as sleep } from 'node:timers/promises';
import { type Backoff, backoffMs } from '../../../backoff.js';
import type { SepalError } from '../../../errors.js';
import type { HandlerSession } from '../../../pool/types.js';
import { blockCacheBytes } from '../../rules/context.js';
import { sizeOf } from '../../rules/ranges.js';
import type { HandlerContext } from './context.js';

const RETRY: Backoff = { firstMs: 10, maxMs: 1000 };

/** A session's room in the node's KV budget. */
export class SessionRoom {
  /** Its id in the table of grants, once it has room. */
  grant: number | undefined;
  originalGrant: number | undefined;
  readonly #context: HandlerContext;
  readonly #session: Pick<HandlerSession, 'id' | 'signal'>;

  constructor(context: HandlerContext, session: Pick<HandlerSession, 'id' | 'signal'>) {
    this.#context = context;
    this.#session = session;
  }

  /** After a rejection, the session must end. */
  async growTo(tokens: number, timeoutMs = this.#context.served.reserveTimeoutMs, sequences = 1): Promise<void> {
    const { served, main, grants } = this.#context;
    // A token takes a cell in every loaded block, whichever of them its session uses.
    const bytes = sequences * sizeOf(served.blocks) * blockCacheBytes(served, tokens);
    if ((grants.bytesOf(this.grant) ?? -1) >= bytes) return;
    const granted = await main.askForRoom(this.#session, bytes, timeoutMs);
    this.grant = granted.grant;
    this.originalGrant = granted.originalGrant;
  }
}

/** A busy node refuses a session's first step. Refusing a later one would throw its cache away, so that one waits. */
export async function whenAdmitted<Result>(
  position: number,
  signal: AbortSignal,
  submit: () => Promise<Result>,
): Promise<Result> {
  for (let refusals = 1; ; refusals++) {
    try {
      return await submit();
    } catch (error) {
      const { code, retryAfterMs = 0 } = error as SepalError;
      if ((code !== 'OVERLOADED' && code !== 'QUEUE_FULL') || position === 0) throw error;
      const pauseMs = Math.max(backoffMs(RETRY, refusals), Math.min(retryAfterMs, RETRY.maxMs));
      // After an abort, the next try fails as a cancelled task does.
      await sleep(pauseMs, undefined, { signal }).catch(() => {});
    }
  }
}
