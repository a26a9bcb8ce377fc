// Invitations from what a machine has kept.
import { networkInterfaces } from 'node:os';
import { SepalError } from '../../errors.js';
import { ownAddresses, tokenAddresses } from './addresses.js';
import { hasListened, type MemberRecord } from './state.js';
import type { Invitation } from './token.js';

/** As they are now: the machine may have got another address since the member started. */
const addressesOf = ({ announce, listen }: MemberRecord): string[] =>
  announce.length > 0 ? announce : ownAddresses(listen, networkInterfaces());

/** Everywhere that these members of one swarm are, or have seen others. */
export const knownAddresses = (members: readonly MemberRecord[]): string[] => [
  ...new Set(members.flatMap((member) => [...addressesOf(member), ...member.peers])),
];

/** `members` are of one swarm, and the first that has listened speaks for it. */
export function invitationOf(members: readonly MemberRecord[]): Invitation {
  const first = members.find(hasListened);
  if (!first)
    throw new SepalError('INVALID_ARGUMENT', "This machine's member has not started yet, so it has no address to give");
  return {
    key: Buffer.from(first.key, 'hex'),
    addresses: tokenAddresses(addressesOf(first), knownAddresses(members)),
    model: members.find(({ model }) => model)?.model,
  };
}
