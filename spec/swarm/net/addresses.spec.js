import assert from 'node:assert/strict';
import { parseAddress } from '#lib/swarm/net/addresses.js';

const PEER = 'QmNV5G3hq2UmAck2htEgsqrmPFBff5goFZAdmKDcZLBZLX';

describe('parseAddress', () => {
  it('takes HOST:PORT and TCP multiaddrs, with stray spaces', () => {
    for (const [text, address] of Object.entries({
      '127.0.0.1:4001': '/ip4/127.0.0.1/tcp/4001',
      '\uFEFF localhost:1\r\n': '/ip4/127.0.0.1/tcp/1',
      '[::1]:65535': '/ip6/::1/tcp/65535',
      'node-1.test:80': '/dns/node-1.test/tcp/80',
      [`/ip4/127.0.0.1/tcp/1/p2p/${PEER}/`]: `/ip4/127.0.0.1/tcp/1/p2p/${PEER}`,
    })) {
      assert.equal(parseAddress(text, 'join').toString(), address);
    }
    assert.equal(parseAddress('0.0.0.0:0', 'listen').toString(), '/ip4/0.0.0.0/tcp/0');
  });

  it('says what is wrong', () => {
    for (const [use, text, message] of [
      ['join', '', /HOST:PORT/],
      ['join', undefined, /HOST:PORT/],
      ['join', 'localhost', /^Cannot join 'localhost': .*HOST:PORT/],
      ['join', 'http://localhost:80', /HOST:PORT/],
      ['join', '/ip4/127.0.0.1/udp/1/quic-v1', /TCP multiaddr/],
      ['join', 'localhost:0', /from 1 to 65535/],
      ['join', '127.0.0.256:1', /IPv4/],
      ['join', '/ip4/127.0.0.1/tcp/1/p2p/12D3Koo', /not a peer ID/],
      ['listen', 'localhost:65536', /^Cannot listen on .*from 0 to 65535/],
      ['listen', 'node-1.test:80', /not a name/],
      ['listen', `/ip4/127.0.0.1/tcp/1/p2p/${PEER}`, /leave out/],
    ]) {
      assert.throws(() => parseAddress(text, use), { code: 'INVALID_ARGUMENT', message });
    }
  });
});
