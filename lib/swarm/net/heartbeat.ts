// A slow node is not a dead one, so no step has a time limit. Each end of a connection that carries sessions beats
// instead, and ends the connection, with every session on it, when the other falls silent.
import type { Connection } from '@libp2p/interface';
import { noop } from '../../async.js';
import { SepalError } from '../../errors.js';
import { NO_BYTES } from '../wire/protobuf.js';
import { HEARTBEAT } from '../wire/protocols.js';
import { FrameStream } from './frame-stream.js';
import type { Host } from './host.js';
import { msSinceBacklog } from './traffic.js';

const BEAT_MS = 500;
/** A stream is slow to open, so it is kept for the next session. */
const LINGER_MS = 10_000;
const FRAMES = { maxFrameBytes: 1024 };

/** Beats until the stream ends. It counts timer ticks, not clock time, so a pause here is not taken for silence. */
async function beat(connection: Connection, opening: Promise<FrameStream>, timeoutMs: number): Promise<void> {
  let frames: FrameStream | undefined;
  let silentMs = 0;
  const timer = setInterval(() => {
    frames?.write(NO_BYTES).catch(noop);
    // Beats wait behind data, and while that arrives the peer is not silent.
    silentMs = Math.min(silentMs + BEAT_MS, msSinceBacklog(connection));
    if (silentMs > timeoutMs)
      connection.abort(new SepalError('PEER_TIMEOUT', `the peer was silent for ${timeoutMs} ms`));
  }, BEAT_MS);
  try {
    frames = await opening;
    while (await frames.read()) silentMs = 0;
  } catch {
    // The sessions on this connection report its loss.
  }
  clearInterval(timer);
  frames?.abort();
}

export function serveHeartbeats(host: Host, timeoutMs: number): Promise<void> {
  return host.handle(
    HEARTBEAT,
    (stream, connection) => void beat(connection, Promise.resolve(new FrameStream(stream, FRAMES)), timeoutMs),
    { maxInboundStreams: 4 },
  );
}

interface Pulse {
  readonly opening: Promise<FrameStream>;
  holders: number;
  linger?: NodeJS.Timeout;
}

/** A client's heartbeats: one for each connection that it has sessions on. */
export class Heartbeats {
  readonly #timeoutMs: number;
  readonly #pulses = new Map<Connection, Pulse>();

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  /** Returns the release, to be called once. */
  hold(connection: Connection): () => void {
    const pulse = this.#pulses.get(connection) ?? this.#start(connection);
    clearTimeout(pulse.linger);
    pulse.holders++;
    return () => {
      if (--pulse.holders > 0 || this.#pulses.get(connection) !== pulse) return;
      pulse.linger = setTimeout(() => this.#stop(connection, pulse), LINGER_MS);
    };
  }

  close(): void {
    for (const [connection, pulse] of this.#pulses) this.#stop(connection, pulse);
  }

  #start(connection: Connection): Pulse {
    // The silence is the limit on opening too. Without a signal, libp2p would set its own.
    const { signal } = new AbortController();
    const opening = connection.newStream(HEARTBEAT, { signal }).then((stream) => new FrameStream(stream, FRAMES));
    const pulse: Pulse = { opening, holders: 0 };
    this.#pulses.set(connection, pulse);
    void beat(connection, opening, this.#timeoutMs).then(() => this.#stop(connection, pulse));
    return pulse;
  }

  #stop(connection: Connection, pulse: Pulse): void {
    clearTimeout(pulse.linger);
    if (this.#pulses.get(connection) === pulse) this.#pulses.delete(connection);
    pulse.opening.then((frames) => frames.abort(), noop);
  }
}
