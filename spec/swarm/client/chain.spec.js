import assert from 'node:assert/strict';
import { mock } from 'node:test';
import { SepalError } from '#lib/errors.js';
import { Hop } from '#lib/swarm/client/hop.js';
import { RouteOpener } from '#lib/swarm/client/opener.js';
import { decodeToClient, encodeMessage, newToken } from '#lib/swarm/wire/ring.js';
import { keepForSuite } from '../../support/hooks.js';
import { until } from '../../support/until.js';
import { stepFrame } from '../node/ring-peer.js';
import { PROMPT, Swarm } from '../support.js';
import { tap } from '../tap.js';

describe('a client whose node misbehaves once', () => {
  const swarm = new Swarm();
  const codes = [];
  let client, expected;
  const answer = () => client.generate(PROMPT, { maxTokens: 8, drafts: false }).complete();

  before(async () => {
    await swarm.node('0:6', { handlers: 1 });
    client = await swarm.client({ logger: { debug() {}, warn() {}, info: ({ code }) => code && codes.push(code) } });
    expected = (await answer()).tokenIds;
  });
  afterEach(() => (mock.reset(), (codes.length = 0), swarm.atRest()));
  after(() => swarm.close());
  afterEach(keepForSuite); // Heartbeats outlive a session.

  const ran = (ids) => encodeMessage({ kind: 'ran', ids, drafted: 0, pushed: [] });
  for (const [name, frame] of Object.entries({
    'a token past the vocabulary': ran([100_000]),
    'more tokens than were allowed': ran(Array(16).fill(97)),
    'no token': ran([]),
    'a step, though it has the whole model': stepFrame(newToken()),
    noise: Uint8Array.of(9, 9, 9),
  })) {
    it(`takes nothing of ${name}, and has the tokens read again`, async () => {
      let reports = 0;
      tap((sent, way) => way === 'toClient' && decodeToClient(sent).kind === 'ran' && ++reports === 3 && frame);
      const { tokenIds, failovers } = await answer();
      assert.deepEqual([tokenIds, failovers, codes], [expected, 1, ['PEER_ERROR']]);
    });
  }

  it('does not wait for ever on a route that failed between its opening and its first step', async () => {
    const writes = mock.method(Hop.prototype, 'write');
    const open = Reflect.get(RouteOpener.prototype, 'open');
    async function openAndFail(...args) {
      const route = await open.apply(this, args);
      writes.mock.calls[0].this.fail(new SepalError('PEER_LOST', 'Cut'));
      await until(() => codes.length > 0, 'the failure');
      return route;
    }
    mock.method(RouteOpener.prototype, 'open', openAndFail, { times: 1 });
    const { tokenIds, failovers } = await answer();
    assert.deepEqual([tokenIds, failovers], [expected, 1]);
  });
});
