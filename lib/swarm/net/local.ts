// Sessions between a client and a node of one process, which need no connection.
import { deferred } from '../../async.js';
import { AsyncQueue } from '../../async-queue.js';
import { SepalError, toSepalError } from '../../errors.js';
import type { Frames } from './frame-stream.js';

export interface LocalNode {
  /** Whether the node itself listens there. Any other address may lead somewhere else, so it is dialled. */
  listensOn(address: string): boolean;
  /** Takes over the node's end of a session. */
  accept(frames: Frames, peerId: string): void;
}

/** By peer ID. Each node is here from its start to its end. */
export const localNodes = new Map<string, LocalNode>();

const CLOSED = new SepalError('STREAM_CLOSED', 'The stream was closed');
const LOST = new SepalError('PEER_LOST', 'The other side ended the session');

/** One end of a pair. Both ends are Sepal's own, and the ring's windows bound what they write. */
class LocalFrames implements Frames {
  readonly unsentBytes = 0;
  readonly carrier = (): undefined => undefined;
  other!: LocalFrames;
  readonly #frames = new AsyncQueue<Uint8Array<ArrayBuffer>>();
  readonly #stop = new AbortController();
  readonly #closed = deferred();

  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  get closed(): Promise<void> {
    return this.#closed.promise;
  }

  [Symbol.asyncIterator](): AsyncIterator<Uint8Array<ArrayBuffer>> {
    return this.#frames;
  }

  write(payload: Uint8Array): Promise<void> {
    if (this.signal.aborted) return Promise.reject(this.signal.reason);
    this.other.#frames.add(payload as Uint8Array<ArrayBuffer>);
    return Promise.resolve();
  }

  close(): Promise<void> {
    return this.#end(undefined, undefined);
  }

  fail(error: unknown): Promise<void> {
    return this.#end(undefined, toSepalError(error, 'PEER_ERROR'));
  }

  abort(reason: SepalError = CLOSED): void {
    void this.#end(reason, LOST);
  }

  /** Each end reads what has come, and then ends or throws. */
  #end(own: SepalError | undefined, other: SepalError | undefined): Promise<void> {
    if (this.signal.aborted) return this.closed;
    for (const [end, error] of [
      [this, own],
      [this.other, other],
    ] as const) {
      if (error) end.#frames.fail(() => error);
      else end.#frames.end();
      end.#stop.abort(error ?? CLOSED);
      end.#closed.resolve();
    }
    return this.closed;
  }
}

/** The client's end of a new session, if the node at `address` is in this process. */
export function openLocally(nodeId: string, address: string, clientId: string): Frames | undefined {
  const node = localNodes.get(nodeId);
  if (!node?.listensOn(address)) return undefined;
  const [near, far] = [new LocalFrames(), new LocalFrames()];
  [near.other, far.other] = [far, near];
  node.accept(far, clientId);
  return near;
}
