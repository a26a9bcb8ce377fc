// Which of its open connections a host uses for a peer.
import type { Connection, Libp2p, PeerId } from '@libp2p/interface';
import { checkAlive } from './muxer.js';

type Connections = Pick<Libp2p, 'getConnections'>;

/** A direct one, if there is one. */
export function connectionTo(host: Connections, peer: PeerId): Connection | undefined {
  const open = host.getConnections(peer).filter(checkAlive);
  return open.find(({ direct }) => direct) ?? open[0];
}

/** To carry a relayed connection. It takes the newest, because a peer whose address has changed leaves a dead one. */
export const carrierTo = (host: Connections, peer: PeerId): Connection | undefined =>
  host.getConnections(peer).findLast((each) => each.direct && checkAlive(each));

/** The peer ID of the member that relays a connection. */
export const relayOf = ({ remoteAddr }: Connection): string | undefined =>
  /\/p2p\/(\w+)\/p2p-circuit/.exec(remoteAddr.toString())?.[1];
