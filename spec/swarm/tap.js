import { mock } from 'node:test';
import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { PushTarget } from '#lib/swarm/node/main/push-targets.js';
import { RING_PUSH, RING_SESSION } from '#lib/swarm/wire/protocols.js';
import { FrameType } from '#lib/swarm/wire/ring.js';

const WAYS = {
  [`${RING_SESSION} outbound`]: 'toNode',
  [`${RING_SESSION} inbound`]: 'toClient',
  [`${RING_PUSH} outbound`]: 'push',
};

/**
 * Shows `see` each frame of the ring that this process writes to a stream, with its way: 'toNode', 'toClient' or
 * 'push'. A frame that `see` returns is sent in its place. `mock.reset()` ends it.
 */
export function tap(see) {
  const write = Reflect.get(FrameStream.prototype, 'write');
  mock.method(FrameStream.prototype, 'write', function (frame) {
    const { protocol, direction } = this.carrier();
    const way = WAYS[`${protocol} ${direction}`];
    return write.call(this, (way && frame.length > 0 && see(frame, way, this)) || frame);
  });
}

export const isStep = (frame) => frame[0] === FrameType.STEP;

/** Until `mock.reset()`, no push is sent again only because a busy machine answers it late. */
export const waitForEveryPush = () => mock.getter(PushTarget.prototype, 'timeoutMs', () => Infinity);
