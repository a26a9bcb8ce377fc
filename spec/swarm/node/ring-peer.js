import assert from 'node:assert/strict';
import { multiaddr } from '@multiformats/multiaddr';
import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { openStream } from '#lib/swarm/net/host.js';
import { RING_PUSH, RING_SESSION } from '#lib/swarm/wire/protocols.js';
import * as ring from '#lib/swarm/wire/ring.js';

export const WIDTH = 64;
export const ANSWER = { sampling: { seed: 1 }, promptTokens: 1, endIds: [], suppressedIds: [], drafts: false };

export const stepFrame = (token, fields) =>
  ring.encodeStep({ id: 0, position: 0, tokens: [97], sampled: 0, tokenMs: 0, pushed: [], ...fields }, token);

/** A peer that writes its own frames of the ring. */
export class RingPeer {
  #streams = [];

  constructor(host, node, identity) {
    Object.assign(this, { host, identity, address: multiaddr(node.addresses[0]) });
  }

  async stream(protocol = RING_SESSION) {
    const { stream } = await openStream(this.host, this.address, protocol);
    const frames = new FrameStream(stream, { maxFrameBytes: 2 ** 24 });
    this.#streams.push(frames);
    return frames;
  }

  /** By default of blocks 0:2, whose steps come back here. */
  async open(fields) {
    const frames = await this.stream();
    const { token = ring.newToken() } = fields ?? {};
    const read = async () => {
      const frame = await frames.read();
      return ring.typeOf(frame) === ring.FrameType.STEP ? ring.decodeStep(frame) : ring.decodeToClient(frame);
    };
    const tell = (message) => frames.write(ring.encodeMessage(message));
    const room = { maxLength: 256, reserve: 1, sinceMs: Date.now(), waits: true, priority: 0 };
    const blocks = { identity: this.identity, start: 0, end: 2, next: { token: ring.newToken() } };
    await tell({ kind: 'open', token, ...room, ...blocks, ...fields });
    const { kind, copied } = await read();
    assert.equal(kind, 'opened');
    return { copied, frames, token, read, tell, step: (step) => frames.write(stepFrame(token, step)).then(read) };
  }

  /** Resolves to whether each step was taken. */
  async push(token, ...steps) {
    const frames = await this.stream(RING_PUSH);
    for (const step of steps) await frames.write(stepFrame(token, step));
    const taken = [];
    for (const _ of steps) taken.push(ring.typeOf(await frames.read()) === ring.FrameType.TAKEN);
    await frames.close();
    return taken;
  }

  abortAll() {
    for (const frames of this.#streams.splice(0)) frames.abort();
  }
}
