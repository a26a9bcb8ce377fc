import assert from 'node:assert/strict';
import fc from 'fast-check';
import { ownAddresses, tokenAddresses } from '#lib/swarm/invitation/addresses.js';
import { decodeToken, encodeToken, sharedModel } from '#lib/swarm/invitation/index.js';
import { findToken, hideTokens } from '#lib/swarm/invitation/spelling.js';
import { INVITATION, linesOf, plain, showsToken, TOKEN } from './support.js';

/** Users keep tokens, so this one must open in every release that reads version 1. */
const VERSION_1 =
  'sepal1ag2sxccaaahbykryizkge4d6rsnkrnwe2lqo57ildettkq2rl5wxxcmxuwzspcaqbgavaaqubt2mlcbikp5aaaaaaaaaaaaaaaaaaaaaaaqaz5gfrasgugxezlmmf4s4zlymfwxa3dfayh2blspo5xgk4rpjvxwizlmfu3ufrauaerukz4jvpg66ajdivtytk6n54asgrlhuzytix3ll5wqyhejae';

const refusal = (pattern) => (error) =>
  error.code === 'INVALID_ARGUMENT' && pattern.test(error.message) && !showsToken(error.stack);

describe('a token', () => {
  it('of version 1 opens', () => assert.deepEqual(plain(decodeToken(VERSION_1)), INVITATION));

  it('is one word of small letters and digits that gives its invitation back', () => {
    const name = fc.stringMatching(/^[\w./ é-]{1,100}$/);
    const address = fc.tuple(fc.ipV4(), fc.integer({ min: 1, max: 65_535 })).map(([ip, at]) => `/ip4/${ip}/tcp/${at}`);
    const model = name.map((text) => ({ name: text, commit: undefined, weights: undefined }));
    const invitations = fc.record({
      key: fc.uint8Array({ minLength: 32, maxLength: 32 }),
      addresses: fc.array(address, { minLength: 1, maxLength: 6 }),
      model: fc.option(model, { nil: undefined }),
    });
    fc.assert(
      fc.property(invitations, (invitation) => {
        const token = encodeToken(invitation);
        assert.match(token, /^sepal1[a-z2-7]+$/);
        assert.deepEqual(plain(decodeToken(token)), { ...invitation });
      }),
    );
  });

  it('survives what chat programs, mail and people do to it', () => {
    const wrapped = (gap, width = 40) => linesOf(TOKEN, width).join(gap);
    for (const text of [
      ...['\n', '\r\n', ' ', '\n> ', '-\n', '\u200b', '\u00ad', ' \\\n  ', '\u00a0'].map((gap) => wrapped(gap)),
      ...[`"${TOKEN}"`, `“${TOKEN}”`, `\`${TOKEN}\``, `\`\`\`sh\nsepal join ${TOKEN}\n\`\`\``, `<${TOKEN}>.`],
      `Hi, run npx sepal join ${TOKEN} and tell me when it is up`,
      `${TOKEN.slice(0, 4)}\n${TOKEN.slice(4)}`,
      TOKEN.toUpperCase(),
    ]) {
      assert.deepEqual(plain(decodeToken(text)), INVITATION, text);
    }
  });

  it('says that it is cut, wherever that was', () => {
    for (let length = 40; length < TOKEN.length; length++) {
      const lacks = new RegExp(`is cut: it lacks ${TOKEN.length - length} of`);
      assert.throws(() => decodeToken(`${TOKEN.slice(0, length)}…`), refusal(lacks));
    }
    assert.throws(() => decodeToken(linesOf(TOKEN, 60).toSpliced(1, 1).join('\n')), refusal(/lacks 60 of/));
    for (const text of [TOKEN.slice(0, 20), TOKEN.slice(20)]) {
      assert.throws(() => decodeToken(text), refusal(/not a whole token/));
    }
  });

  it('is hidden in a message, wherever its start was cut off', () => {
    for (let cut = 0; cut < 20; cut++) assert.equal(hideTokens(`'${TOKEN.slice(cut)}'`), "'[token]'");
  });

  it('is refused with any one character changed', () => {
    // The last one ends in bits that only fill it up.
    for (let at = 0; at < TOKEN.length - 1; at++) {
      const changed = TOKEN.slice(0, at) + (TOKEN[at] === 'b' ? 'c' : 'b') + TOKEN.slice(at + 1);
      assert.throws(() => decodeToken(changed), refusal(/token/), `at ${at}`);
    }
  });

  it('of a later version asks for the same release', () => {
    assert.throws(() => decodeToken(TOKEN.replace('sepal1', 'sepal2')), refusal(/version 2.*reads version 1/));
  });

  it('is refused if it holds what a terminal would obey, an address of another kind, or none', () => {
    for (const change of [{ model: { name: '\x1b[2J' } }, { addresses: ['/ip4/10.0.0.1/udp/53'] }, { addresses: [] }]) {
      assert.throws(() => decodeToken(encodeToken({ ...INVITATION, ...change })), refusal(/damaged/));
    }
  });

  it('is hidden in a message, and is not seen in ordinary text', () => {
    assert.equal(hideTokens(`no '${TOKEN}', no '${TOKEN.slice(60, 120)}'`), "no '[token]', no '[token]'");
    const text = `Is Sepal 1 able to run a large model on two of my laptops at ${INVITATION.model.commit.length} W`;
    assert.equal(findToken(text), undefined);
    const ordinary = `${INVITATION.model.commit} 12D3KooWMy7TAsUssKPKy3Qu9wNatuDWTqkxhMcScQbpELzDxCZx`;
    assert.equal(hideTokens(ordinary), ordinary);
  });

  it('names a model on disk without its folders', () => {
    assert.equal(sharedModel({ model: '/home/ann/models/m.gguf' }).name, './m.gguf');
    assert.equal(sharedModel({ model: 'C:\\models\\tiny\\' }).name, './tiny');
  });
});

describe("a token's addresses", () => {
  const device = (...addresses) =>
    addresses.map((address) => ({ address, family: address.includes(':') ? 'IPv6' : 'IPv4', internal: false }));
  const lo = [{ address: '127.0.0.1', family: 'IPv4', internal: true }];
  const listen = ['/ip4/0.0.0.0/tcp/7', '/ip6/::/tcp/7'];

  it("leave out loopback, containers' bridges, link-local ones, and all of IPv6 but one", () => {
    const interfaces = {
      lo,
      docker0: device('172.17.0.1'),
      'br-0123456789ab': device('172.18.0.1'),
      eth0: device('fe80::1', '2001:db8::1', '2001:db8::2', '192.168.1.10'),
      eth1: device('169.254.3.4'),
      wg0: device('10.8.0.2'),
    };
    const expected = ['/ip4/192.168.1.10/tcp/7', '/ip4/10.8.0.2/tcp/7', '/ip6/2001:db8::1/tcp/7'];
    assert.deepEqual(ownAddresses(listen, interfaces), expected);
  });

  it('take a bare cable, or loopback, when there is nothing better', () => {
    assert.deepEqual(ownAddresses(listen, { lo, bridge0: device('169.254.3.4') }), ['/ip4/169.254.3.4/tcp/7']);
    assert.deepEqual(ownAddresses([listen[0]], { lo }), ['/ip4/127.0.0.1/tcp/7']);
  });

  it("keep room for peers, with public ones first, and for nobody's loopback", () => {
    const at = (...hosts) => hosts.map((host) => `/ip4/${host}/tcp/7`);
    const own = at('10.0.0.1', '10.0.0.2', '10.0.0.3', '10.0.0.4', '10.0.0.5');
    const peers = at('127.0.0.1', '192.168.1.2', '192.168.1.3', '203.0.113.9');
    assert.deepEqual(tokenAddresses(own, peers), [...own.slice(0, 4), ...at('203.0.113.9', '192.168.1.2')]);
  });
});
