import { encodeToken } from '#lib/swarm/invitation/index.js';

export const INVITATION = {
  key: Uint8Array.from({ length: 32 }, (_, index) => 7 * index),
  addresses: ['/ip4/192.168.1.10/tcp/31330', '/ip6/fd00::10/tcp/31330', '/dns/relay.example/tcp/4000'],
  model: { name: 'Owner/Model-7B', commit: '0123456789abcdef0123456789abcdef01234567', weights: 'q4_k_m' },
};

export const TOKEN = encodeToken(INVITATION);

export const linesOf = (text, width) => text.match(new RegExp(`.{1,${width}}`, 'g'));

/** With a key that `deepEqual` can compare, whichever kind of array held it. */
export const plain = (invitation) => ({ ...invitation, key: Uint8Array.from(invitation.key) });

/** Whether `text` has any twelve characters of the token in a row. */
export const showsToken = (text, token = TOKEN) =>
  Array.from(token.slice(11), (_, at) => token.slice(at, at + 12)).some((piece) => text.includes(piece));
