// A private swarm's handshake: TLS, and then each side proves that it has the swarm key. It costs nothing after that.
import { createHmac, timingSafeEqual } from 'node:crypto';
import type { ConnectionEncrypter, PeerId, SecuredConnection } from '@libp2p/interface';
import { tls, type TLSComponents } from '@libp2p/tls';
import { byteStream } from '@libp2p/utils';
import { OTHER_KEY } from './keys.js';

const PROTOCOL = '/sepal/keyed-tls/1.0.0';

/** TLS has authenticated both peer IDs, so a proof is of no use to any other peer, or in the other direction. */
const proofOf = (key: Uint8Array, from: PeerId, to: PeerId): Buffer =>
  createHmac('sha256', key).update(`${PROTOCOL}\n${from.toString()}\n${to.toString()}`).digest();

/** A host's only encrypter. No stream opens on a connection, direct or relayed, before both proofs are checked. */
export const keyedTls =
  (key: Uint8Array) =>
  (components: TLSComponents & { peerId: PeerId }): ConnectionEncrypter => {
    const inner = tls()(components);
    const { peerId } = components;

    async function exchange(
      secured: SecuredConnection,
      listens: boolean,
      signal?: AbortSignal,
    ): Promise<SecuredConnection> {
      const { connection, remotePeer } = secured;
      const [ours, expected] = [proofOf(key, peerId, remotePeer), proofOf(key, remotePeer, peerId)];
      const bytes = byteStream(connection);
      try {
        // The listener goes first, so that the peer that dialled always learns why it failed.
        if (listens) await bytes.write(ours, { signal });
        const theirs = await bytes.read({ bytes: expected.length, signal });
        if (!theirs || !timingSafeEqual(theirs.subarray(), expected)) throw new Error(OTHER_KEY);
        if (!listens) await bytes.write(ours, { signal });
      } catch (error) {
        connection.abort(error as Error);
        throw error;
      }
      bytes.unwrap();
      return secured;
    }

    return {
      protocol: PROTOCOL,
      secureInbound: async (stream, options) =>
        exchange(await inner.secureInbound(stream, options), true, options?.signal),
      secureOutbound: async (stream, options) =>
        exchange(await inner.secureOutbound(stream, options), false, options?.signal),
    };
  };
