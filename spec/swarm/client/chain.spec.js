import assert from 'node:assert/strict';
import { SepalError } from 'sepal';
import { Chain } from '#lib/swarm/client/chain.js';
import { Logprobs } from '#lib/swarm/client/logprobs.js';
import { SILENT } from '#lib/swarm/log.js';
import { Bans } from '#lib/swarm/rules/bans.js';
import { until } from '../../support/until.js';

describe('a chain', () => {
  it('keeps no cache, and does not wait for one, if its answer ends while a new route is still reading', async () => {
    const room = { blocks: { start: 0, end: 1 }, freeKvBytes: 1e6, kvBudgetBytes: 1e6, kvBytes: 1, roundTripMs: 1 };
    const members = [{ ...room, peerId: 'old', state: 'online' }];
    const routes = [];
    let onChange;
    const settled = async () => {};
    const chain = new Chain({
      directory: { members: () => members, watch: (callback) => ((onChange = callback), () => {}) },
      createRoute: (spans) => {
        const answer = () => routes.push(route);
        const route = { spans, answer, open: settled, close: settled, allow() {}, halt: assert.fail };
        return route;
      },
      ...{ bans: new Bans(), logger: SILENT, released() {}, maxAheadTokens: 64 },
      ...{ modelBlocks: 1, contextTokens: 64, maxLength: 64, vocabSize: 10 },
    });
    const token = { ids: [1], drafted: 0, pushed: [] };
    try {
      await chain.open({ promptIds: [0], settings: { endIds: [] }, logprobs: new Logprobs({}), finalLength: () => 64 });
      chain.ran(routes[0], token);
      await chain.next();
      members[0].state = 'draining';
      members.push({ ...room, peerId: 'new', state: 'online' });
      onChange();
      await until(() => routes.length === 2, 'the move');
      chain.stop();
      chain.ran(routes[1], token);
      assert.equal(await chain.rest(), false);
    } finally {
      await chain.close(new SepalError('CALL_ABORTED', 'The spec has ended'));
    }
  });
});
