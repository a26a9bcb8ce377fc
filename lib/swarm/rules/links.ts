// What the links that members announce say of the way between two of them.
import { type Links, type Member, shortId } from '../announcement.js';

/** A member that this peer is connected to directly, and that relays. */
export interface Neighbour {
  readonly peerId: string;
  readonly roundTripMs: number;
  readonly links: Links;
  /** Its links are older than the news of the peer that is wanted, so they may lack it. */
  readonly isStale: boolean;
}

const MAX_RELAYS_TRIED = 3;

/** Who to ask to relay to a peer: those that are connected to it, the quickest way first, and then those that may be. */
export function pickRelays(neighbours: readonly Neighbour[], peerId: string): string[] {
  const wayMs = ({ roundTripMs, links }: Neighbour): number => roundTripMs + (links.direct[shortId(peerId)] ?? NaN);
  const known = neighbours.filter((each) => wayMs(each) >= 0).sort((a, b) => wayMs(a) - wayMs(b));
  // A member that everybody can dial has the most direct links, and no relayed one.
  const reach = ({ links }: Neighbour): number => Object.keys(links.direct).length - Object.keys(links.relayed).length;
  const likely = neighbours.filter((each) => each.isStale && !known.includes(each)).sort((a, b) => reach(b) - reach(a));
  return [...known, ...likely].slice(0, MAX_RELAYS_TRIED).map((each) => each.peerId);
}

function measuredMs({ links }: Member, { peerId }: Member): number | undefined {
  return links?.direct[shortId(peerId)] ?? links?.relayed[shortId(peerId)];
}

/** How long a step takes from one node to the next. Undefined if either announces no links, as on loopback. */
export function linkMs(from: Member, to: Member): number | undefined {
  if (!from.links || !to.links) return undefined;
  // Between nodes that have no link, the client passes the steps on.
  return (measuredMs(from, to) ?? measuredMs(to, from) ?? from.roundTripMs + to.roundTripMs) / 2;
}
