import { multiaddr } from '@multiformats/multiaddr';
import { FrameStream } from '#lib/swarm/net/frame-stream.js';
import { openStream } from '#lib/swarm/net/host.js';
import { callUnary } from '#lib/swarm/net/unary.js';
import { decodeResponse, encodeRequest } from '#lib/petals/wire/expert.js';
import { decodeMetadata, encodeMetadata } from '#lib/petals/wire/metadata.js';
import { RPC_INFERENCE, RPC_PUSH } from '#lib/petals/wire/protocols.js';
import { fromFloat32, NO_HYPO_IDS, NO_PROMPTS, toFloat32 } from '#lib/petals/wire/tensor.js';

export const WIDTH = 64;
export const uids = (...blocks) => blocks.map((block) => `tiny-hf.${block}`).join(' ');

export const states = (tokens, seed = 0, width = WIDTH) =>
  fromFloat32(
    Float32Array.from({ length: tokens * width }, (_, i) => Math.sin(seed + i)),
    [1, tokens, width],
  );

export const request = ({ uid = uids(0, 1), tensors, hidden = states(1), ...metadata }) =>
  encodeRequest({ uid, tensors: tensors ?? [hidden, NO_PROMPTS, NO_HYPO_IDS], metadata: encodeMetadata(metadata) });

/** A peer that writes its own frames. */
export class RawPeer {
  #streams = [];

  constructor(host, node) {
    this.host = host;
    this.address = multiaddr(node.addresses[0]);
  }

  async stream(protocol = RPC_INFERENCE) {
    const { stream } = await openStream(this.host, this.address, protocol);
    const frames = new FrameStream(stream, { maxFrameBytes: 2 ** 24 });
    this.#streams.push(frames);
    const reply = async () => {
      const { tensors, metadata } = decodeResponse(await frames.read());
      return { hidden: toFloat32(tensors[0]), ...decodeMetadata(metadata) };
    };
    return { frames, reply, step: (fields) => frames.write(request(fields)).then(reply) };
  }

  /** With a step of no tokens. */
  async open(fields) {
    const session = await this.stream();
    await session.step({ maxLength: 256, reserve: 1, hidden: states(0), ...fields });
    return session;
  }

  push(fields) {
    return callUnary(this.host, this.address, RPC_PUSH, request({ pushed: true, ...fields }));
  }

  abortAll() {
    for (const frames of this.#streams.splice(0)) frames.abort();
  }
}
