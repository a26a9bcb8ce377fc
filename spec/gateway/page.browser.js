import assert from 'node:assert/strict';
import { until } from '../support/until.js';
import { Swarm } from '../swarm/support.js';
import { openPage } from './chromium.js';
import { Gateways } from './support.js';

describe("the gateway's page, in Chromium", () => {
  const swarm = new Swarm();
  const gateways = new Gateways();
  let page;
  afterEach(async () => {
    await page?.close();
    await gateways.close();
    await swarm.close();
  });

  const texts = (selector) => page.run(`[...document.querySelectorAll('${selector}')].map((each) => each.textContent)`);
  const shows = (selector, pattern) =>
    until(async () => pattern.test((await texts(selector)).join('\n')), `${selector} to match ${pattern}`, 60_000);

  it('sends, streams, stops, keeps markup as text, and sees a node leave', async () => {
    const [stays, leaves] = await swarm.start(['0:3', '3:6'], { handlers: 1 });
    const api = await gateways.start(await swarm.client(), { modelName: '<i>tiny</i>' });
    page = await openPage(api.url);
    await shows('#state', /^All blocks served$/);
    assert.deepEqual(await texts('#model'), ['<i>tiny</i>']);
    assert.equal((await texts('#nodes li')).length, 2);

    await page.run(`document.getElementById('prompt').value = '<b>Hi</b>'; document.getElementById('send').click()`);
    await shows('.assistant p', /[^]{3}/);
    await shows('#route', /^Route in use: (\w+) \(0:3\) → \w+ \(3:6\) → \1$/);
    await page.run(`document.getElementById('stop').click()`);
    await shows('.assistant small', /^Stopped after [1-9]\d* tokens/);
    assert.deepEqual(await texts('.user'), ['<b>Hi</b>']);
    await swarm.atRest();

    await leaves.close();
    await shows('#state', /^No node serves blocks 3:6$/);
    await shows('#nodes li b', new RegExp(`^${stays.peerId.slice(-6)}$`));
  });
});
