import assert from 'node:assert/strict';
import { hostname } from 'node:os';
import { STATUS } from '#lib/swarm/wire/protocols.js';
import { decodeReport, encodeReport } from '#lib/swarm/wire/report.js';
import { serveUnary } from '#lib/swarm/net/unary.js';
import { until } from '../../support/until.js';
import { brake, LOCKSTEP, midAnswer, PROMPT, Swarm } from '../../swarm/support.js';
import { collect, Gateways } from '../support.js';

describe('what /status tells the page', () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  afterEach(() => gateways.close().then(() => swarm.close()));

  const status = async ({ url }, query = '', key = 'own') =>
    (await fetch(`${url}/status${query}`, { headers: { authorization: `Bearer ${key}` } })).json();
  const nodeOf = ({ peerId }) => swarm.nodes.find((node) => node.peerId === peerId);

  it('is which node an answer lost and where it went, for its own key only, also after its end', async () => {
    const { wrapProcessor, stop, go } = brake();
    await swarm.node('0:3', { handlers: 1, wrapProcessor });
    const pair = [await swarm.node('3:6', { handlers: 1 }), await swarm.node('3:6', { handlers: 1 })];
    const api = await gateways.start(await swarm.client(), { apiKeys: ['own', 'other'] });
    let id, lost;
    stop();
    const answered = collect(api.chat({ stream: true, max_tokens: 5 }), (_, chunk) => (id = chunk.id));
    try {
      await until(() => id, 'the id');
      const { request } = await status(api, `?request=${id}`);
      assert.deepEqual(request.moves, []);
      assert.doesNotMatch(JSON.stringify(await status(api, `?request=${id}`, 'other')), new RegExp(`${id}|"request"`));
      await (lost = nodeOf(request.route[1])).destroy();
    } finally {
      go();
    }
    assert.deepEqual((await answered).finishes, ['length']);
    const [{ from, to, afterTokens }, ...more] = (await status(api, `?request=${id}`)).request.moves;
    assert.deepEqual([from.peerId, from.start, from.end, afterTokens, more], [lost.peerId, 3, 6, 0, []]);
    assert.deepEqual(
      to.map(({ peerId }) => peerId),
      [pair.find((node) => node !== lost).peerId],
    );
    assert.equal((await status(api, `?request=${id}`, 'other')).request, undefined);
  });

  it('is that an answer left a node because it drained', async () => {
    await swarm.start(['0:6', '0:6'], { handlers: 1 });
    const generation = (await swarm.client(LOCKSTEP)).generate(PROMPT, { maxTokens: 8, temperature: 0 });
    let left;
    const { moves, route } = await midAnswer(generation, 3, () => (left = swarm.serving(generation, 0)).close());
    assert.deepEqual(
      moves.map(({ from, code, to }) => [from.peerId, code, to.map(({ peerId }) => peerId)]),
      [[left.peerId, 'NODE_DRAINING', [route[0].peerId]]],
    );
  });

  it('is that a node is silent, with its last report, while the question to it is still open', async () => {
    const node = await swarm.node('0:6', { handlers: 1 });
    const api = await gateways.start(await swarm.client());
    const nodeStatus = async (fits) => {
      const [each] = (await status(api)).nodes;
      return fits(each) && each;
    };
    const { report } = await until(() => nodeStatus((each) => each.silentMs === undefined), 'a report');
    let answer;
    const held = new Promise((resolve) => (answer = resolve));
    await node.host.unhandle(STATUS);
    await serveUnary(node.host, STATUS, () => held);
    const silent = await until(() => nodeStatus((each) => each.silentMs > 0), 'silence');
    assert.deepEqual([silent.error, silent.report], ['No answer yet', report]);
    answer(encodeReport(report));
    await until(() => nodeStatus((each) => each.silentMs === undefined && !each.error), 'a report again');
  });

  it("is each node's host name, unless anyone may ask that node", async () => {
    await swarm.node('0:3', { handlers: 1 });
    await swarm.node('3:6', { handlers: 1, open: true });
    const { nodes } = await (await swarm.client()).status();
    assert.deepEqual(
      nodes.map(({ report }) => report.hostName),
      [hostname(), undefined],
    );
    const odd = decodeReport(encodeReport({ ...nodes[0].report, hostName: 'a\u001b[2J' }));
    assert.deepEqual([odd.hostName, odd.gauges], [undefined, nodes[0].report.gauges]);
  });
});
