// What `open` allows is run only inside network namespaces, by spec/slow/namespaces.slow.js.
import assert from 'node:assert/strict';
import { Gateway, NodeMonitor } from 'sepal/gateway';
import { SwarmNode } from 'sepal/swarm';
import { sepal } from '../../cli/support.js';
import { Swarm } from '../support.js';

const SAFE_NODE = /--share.*sepal join TOKEN.*--swarm-key FILE.*--open/;
const SAFE_HTTP = /--api-key.*--open/;

describe('listening beyond loopback without a key', () => {
  const swarm = new Swarm();
  afterEach(() => swarm.close());

  it('is refused for a node, with the safe command first', async () => {
    for (const options of [
      { listen: ['0.0.0.0:0'] },
      { listen: ['127.0.0.1:0', '[::]:0'] },
      { listen: ['/ip4/192.0.2.1/tcp/0'], open: false },
      { lan: true },
      { announce: ['192.0.2.1:1'] },
    ]) {
      const start = SwarmNode.start({ model: '/no/such/model', ...options });
      await assert.rejects(start, { code: 'INVALID_ARGUMENT', message: SAFE_NODE });
    }
    await assert.rejects(SwarmNode.start({ model: 'tiny', open: 'no' }), /open must be true or false/);
  });

  it('is refused for a gateway and a monitor, however the address is written', async () => {
    const node = await swarm.node('0:6', { handlers: 1 });
    const client = await swarm.client();
    for (const host of ['0.0.0.0', '0', '::', '::ffff:0.0.0.0', '192.0.2.1']) {
      await assert.rejects(Gateway.start({ client, host }), { code: 'INVALID_ARGUMENT', message: SAFE_HTTP });
      await assert.rejects(NodeMonitor.start({ node, host, apiKeys: [] }), { message: SAFE_HTTP });
    }
    await assert.rejects(Gateway.start({ client, open: 'no' }), /open must be true or false/);
    for (const host of ['localhost', '127.0.0.1']) await (await Gateway.start({ client, host })).close();
  });

  it('is refused by the commands before they open the model', async () => {
    for (const [args, message] of [
      [['serve', '--listen', '0.0.0.0:0'], SAFE_NODE],
      [['serve', '--port', '0', '--host', '0.0.0.0'], SAFE_HTTP],
      [['gateway', '--join', '127.0.0.1:1', '--host', '::'], SAFE_HTTP],
    ]) {
      const { code, stderr } = await sepal(...args, '/no/such/model');
      assert.match(stderr, message);
      assert.equal(code, 2);
    }
  });
});
