// The swarm's connections, from what each node reports of its own.
import type { Link } from '../wire/report.js';

export interface SwarmLink {
  /** Undefined for whoever asked for the status. */
  from: string | undefined;
  to: string;
  roundTripMs: number;
  /** The member that relays it. A direct one has none. */
  via: string | undefined;
}

export interface SwarmLinks {
  /** Members without a model. */
  relays: { peerId: string; address: string }[];
  /** One for each pair of peers, but none between two relays. The relayed ones come first, and then the slowest. */
  links: SwarmLink[];
}

export function collectLinks(
  own: readonly Link[],
  nodes: readonly { peerId: string; report?: { links: readonly Link[] } }[],
): SwarmLinks {
  const told = [
    ...own.map((link) => ({ ...link, from: undefined })),
    ...nodes.flatMap(({ peerId, report }) => report?.links.map((link) => ({ ...link, from: peerId })) ?? []),
  ];
  const relays = new Map<string, SwarmLinks['relays'][number]>();
  const links = new Map<string, SwarmLink>();
  for (const { from, peerId, address, roundTripMs, via, isRelay } of told) {
    if (isRelay && !relays.has(peerId)) relays.set(peerId, { peerId, address });
    const pair = [from ?? '', peerId].sort().join();
    // A busy thread on either side only ever adds to a round trip.
    if (roundTripMs < (links.get(pair)?.roundTripMs ?? Infinity))
      links.set(pair, { from, to: peerId, roundTripMs, via });
  }
  return {
    relays: [...relays.values()],
    links: [...links.values()].sort((a, b) => Number(!a.via) - Number(!b.via) || b.roundTripMs - a.roundTripMs),
  };
}
