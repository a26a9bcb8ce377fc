import type { PeerId } from '@libp2p/interface';
import PQueue from 'p-queue';
import { noop } from '../../async.js';
import { badMessage, NO_BYTES } from '../wire/protobuf.js';
import { isTcpAddress } from '../net/addresses.js';
import type { Host } from '../net/host.js';
import { callUnary, serveUnary } from '../net/unary.js';
import { MAX_ADDRESSES_PER_PEER } from './table.js';

/** Unary: "ask this node for its announcement". Lines of text: its peer ID, then its addresses. The reply is empty. */
export const NOTICE = '/sepal/notice/1.0.0';

export const NOTICE_TIMEOUT_MS = 3_000;
const MAX_NOTICE_BYTES = 16_384;
const MAX_RUNNING = 64;
/** A notice past this is dropped, and its receiver learns at its next poll. */
const MAX_WAITING = 8_192;

export interface Notice {
  readonly peerId: string;
  readonly addresses: readonly string[];
}

function decode(bytes: Uint8Array): Notice {
  const [peerId = '', ...addresses] =
    bytes.length <= MAX_NOTICE_BYTES ? new TextDecoder().decode(bytes).split('\n') : [];
  if (!/^\w{1,128}$/.test(peerId) || !addresses.every(isTcpAddress)) {
    throw badMessage('A notice must be a peer ID and TCP addresses, one on each line');
  }
  return { peerId, addresses };
}

export class Notices {
  readonly #host: Host;
  readonly #signal: AbortSignal;
  readonly #queue = new PQueue({ concurrency: MAX_RUNNING });

  constructor(host: Host, signal: AbortSignal) {
    this.#host = host;
    this.#signal = signal;
  }

  get pending(): number {
    return this.#queue.size + this.#queue.pending;
  }

  /** The sender gets its reply when `receive` has resolved. */
  serve(receive: (notice: Notice, from: PeerId) => Promise<unknown>): Promise<void> {
    return serveUnary(
      this.#host,
      NOTICE,
      async (request, { peer }) => {
        await receive(decode(request), peer);
        return NO_BYTES;
      },
      { timeoutMs: NOTICE_TIMEOUT_MS },
    );
  }

  /** Never dials, and never rejects. */
  async send(to: PeerId, { peerId, addresses }: Notice): Promise<void> {
    if (this.#queue.size >= MAX_WAITING) return;
    const request = Buffer.from([peerId, ...addresses.slice(0, MAX_ADDRESSES_PER_PEER)].join('\n'));
    await this.#queue.add(async () => {
      if (this.#host.getConnections(to).length === 0) return;
      await callUnary(this.#host, to, NOTICE, request, { timeoutMs: NOTICE_TIMEOUT_MS, signal: this.#signal }).catch(
        noop,
      );
    });
  }
}
