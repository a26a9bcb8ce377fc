import assert from 'node:assert/strict';
import { Gateway } from 'sepal/gateway';
import { hidden, RELAYS, useRelays } from '../../swarm/relay/support.js';
import { Swarm } from '../../swarm/support.js';
import { startBrowser } from './chromium.js';

describe('the page, before a swarm behind routers', () => {
  const swarm = new Swarm();
  let browser, gateway;
  before(async () => (browser = await startBrowser()));
  after(() => browser.close());
  afterEach(async () => {
    await gateway?.close();
    await swarm.close();
  });
  const startRelay = useRelays();

  it('shows the relay, the links through it, and a lost node whose address another has too', async () => {
    const { addresses: join } = await startRelay();
    const options = { join, handlers: 1, ...(await hidden()) };
    const [, last] = [await swarm.node('0:3', options), await swarm.node('3:6', options)];
    gateway = await Gateway.start({ client: await swarm.client({ join, ...RELAYS }), port: 0 });
    const page = await browser.open(gateway.url);
    const relay = `127.0.0.1:${join[0].split('/')[4]}`;
    await page.shows('#nodes li:last-child', new RegExp(`^${relay} relay$`));
    await page.shows('#links .warn', new RegExp(`^(relayed by ${relay}\n?){3}$`));
    const links = await page.texts('#links li');
    assert.equal(links.filter((text) => /^.+ ↔ .+: [\d.]+\sms, direct$/.test(text)).length, 3);
    await last.destroy();
    await page.shows('#nodes .lost', /blocks 3:6, lost \d+ s ago/);
    await page.shows('#state', /^No node serves blocks 3:6\. [\d.]+ MB of memory is missing$/);
    await page.close();
  });
});
