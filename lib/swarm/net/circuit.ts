// The two ends of a relayed connection, which are libp2p's. It is encrypted between them like any other.
import type { CircuitRelayTransportComponents } from '@libp2p/circuit-relay-v2';
import type { PeerId, Transport } from '@libp2p/interface';
import { carrierTo } from './connections.js';

/** Through one relay. Enough for 30 members that all need it, each behind its own router, even if each pair dials twice. */
export const MAX_CIRCUITS = 1_024;

type CreateTransport = (components: CircuitRelayTransportComponents) => Transport;

export async function circuitTransport(): Promise<CreateTransport> {
  const { circuitRelayTransport } = await import('@libp2p/circuit-relay-v2');
  const create = circuitRelayTransport({ maxInboundStopStreams: MAX_CIRCUITS, maxOutboundStopStreams: MAX_CIRCUITS });
  return (components) => {
    const connectionManager = {
      // libp2p's transport would use the relay's oldest connection, even a relayed one, or dial it.
      getConnections: (relay: PeerId) => [carrierTo(components.connectionManager, relay)],
      openConnection: () => Promise.reject(new Error('the relay is not connected')),
    };
    const transport = create({ __proto__: components, connectionManager } as never);
    // A member's connection to a relay is its reservation, so there is none to make or to renew.
    const { reservationStore } = transport as unknown as { reservationStore: { hasReservation(): boolean } };
    reservationStore.hasReservation = (): boolean => true;
    return transport;
  };
}
