// The page before a real swarm, whose processes are killed and frozen.
import assert from 'node:assert/strict';
import { hostname } from 'node:os';
import { Servers } from '../../cli/support.js';
import { slowed, Swarm } from '../../swarm/support.js';
import { startBrowser } from './chromium.js';

/** Less than the 10 s after which heartbeats give a node up, so it is the page that has noticed. */
const SECONDS_MS = 8000;

describe('the page, before a swarm', () => {
  const swarm = new Swarm();
  const servers = new Servers();
  let browser, page, first;
  before(async () => (browser = await startBrowser()));
  after(() => browser.close());
  // The tiny model never ends an answer by itself, and at this pace it takes minutes to fill its context.
  beforeEach(async () => (first = await swarm.node('0:3', { handlers: 1, wrapProcessor: slowed({ decodeMs: 100 }) })));
  afterEach(async () => {
    await page.close();
    await servers.close();
    await swarm.close();
  });

  const nameOf = (address) => `${hostname()}:${address.split('/')[4]}`;
  const start = (command, ...flags) => servers.start(command, 'tiny', '--join', swarm.join[0], ...flags);
  const startLast = () => start('serve', '--blocks', '3:6', '--weights', 'f32', '--handlers', '1', '--threads', '1');
  const answerLength = async () => (await page.texts('.assistant')).at(-1).length;
  const grows = async () => page.shows('.turn:last-child .assistant', new RegExp(`[^]{${(await answerLength()) + 5}}`));

  async function open(port = 0) {
    const gateway = await start('gateway', '--port', String(port), '--model-name', '<i>tiny</i>');
    page = await browser.open(gateway.address);
    await page.shows('#state', /^All blocks served$/);
    return gateway;
  }

  it('names the nodes and the colours, streams, and stops', async () => {
    const names = [first.addresses[0], (await startLast()).address].map(nameOf);
    await open();
    await page.shows('#nodes b', new RegExp(`^${names.join('\n')}$`));
    assert.deepEqual(await page.texts('#model'), ['<i>tiny</i>']);
    await page.enter('<b>Hi</b>');
    await grows();
    await page.shows(
      '#route',
      new RegExp(`^Route in use: ${names[0]} \\(0:3\\) → ${names[1]} \\(3:6\\) → ${names[0]}$`),
    );
    const colours = async (selector) => new Set(await page.each(selector, 'getComputedStyle(it).backgroundColor'));
    const legend = await colours('#legend i');
    assert.equal(legend.size, 4);
    assert.deepEqual([...(await colours('.blocks i[class]'))], [...legend].slice(0, 2));

    await page.click('#stop');
    await page.shows('.notes small', /^Stopped\.\n\d+ tokens · [\d.]+ tokens\/s · began after/);
    assert.deepEqual(await page.texts('.user'), ['<b>Hi</b>']);
    await page.shows('dd', /^0\n0\n0\n0\n/);
  });

  it('says which node was killed and where the answer went, and then that the answer was cut off', async () => {
    const pair = [await startLast(), await startLast()];
    await open();
    await page.enter('Hi');
    await grows();
    const [, used] = await page.shows('#route', /^Route in use: .* → (\S+) \(3:6\)/);
    const [lost, spare] = nameOf(pair[0].address) === used ? pair : pair.toReversed();
    lost.child.kill('SIGKILL');
    const loss = ({ address }) => `${nameOf(address)} \\(blocks 3:6\\) was lost after [1-9]\\d* tokens\\.`;
    const moved = `${loss(lost)} The answer moved to ${nameOf(spare.address)}\\.`;
    await page.shows('.move', new RegExp(`^${moved}$`));
    await page.shows('#nodes .lost', new RegExp(`^${used} blocks 3:6, lost \\d+ s ago`));
    await page.shows('#state', /^All blocks served$/);
    await grows();

    spare.child.kill('SIGKILL');
    await page.shows('.notes small', new RegExp(`^${moved}\n${loss(spare)}\nLooking for another node`));
    await page.shows('#state', /^No node serves blocks 3:6\. [\d.]+ MB of memory is missing$/);
    await page.shows('.ending', /^Cut off\. .*3:6.* Start a node for those blocks, and send it again\.$/);
    await page.reload();
    await page.shows('.move', new RegExp(`^${moved}\n${loss(spare)}$`));
  });

  it('says that a needed node is frozen, and can stop', async () => {
    const { child, address } = await startLast();
    await open();
    await page.enter('Hi');
    await grows();
    child.kill('SIGSTOP');
    await page.shows(
      '#state .warn',
      new RegExp(`^Blocks 3:6 wait for ${nameOf(address)} \\(silent for \\d s\\)$`),
      SECONDS_MS,
    );
    await page.shows('.progress', new RegExp(`^Waiting for ${nameOf(address)}, silent`));
    assert.deepEqual(await page.texts('#nodes li:has(.stale) b'), [nameOf(address)]);
    await page.click('#stop');
    await page.shows('.ending', /^Stopped\.$/, SECONDS_MS);
    child.kill('SIGCONT');
    await page.shows('#state', /^All blocks served$/);
  });

  it('moves an answer off a node that stays frozen, and says so', async () => {
    const pair = [await startLast(), await startLast()];
    await open();
    await page.enter('Hi');
    await grows();
    const [, used] = await page.shows('#route', /^Route in use: .* → (\S+) \(3:6\)/);
    pair.find(({ address }) => nameOf(address) === used).child.kill('SIGSTOP');
    await page.shows('.progress', new RegExp(`^Waiting for ${used}, silent`), SECONDS_MS);
    assert.deepEqual(await page.texts('#state'), ['All blocks served']);
    await page.shows(
      '.notes',
      new RegExp(`^${used} \\(blocks 3:6\\) was lost after \\d+ tokens\\. The answer moved to \\S+$`),
    );
    await grows();
  });

  it('says that the gateway is frozen, greys its figures, and can stop', async () => {
    await startLast();
    const { child } = await open();
    await page.enter('Hi');
    await grows();
    child.kill('SIGSTOP');
    await page.shows('#state .bad', /^The gateway does not answer\. Check/, SECONDS_MS);
    await page.shows('#age', /^These figures are \d+ s old\.$/);
    assert.deepEqual(await page.each('#figures > :has(dl)', 'getComputedStyle(it).filter'), ['grayscale(1)']);
    await page.shows('.progress', /^The gateway does not answer.*press Stop\.$/);
    await page.click('#stop');
    await page.shows('.ending', /^Stopped\.$/, SECONDS_MS);
    // This one never gets an id.
    await page.enter('Again');
    await page.click('#stop');
    await page.shows('.ending', /^Stopped\.\nStopped\.$/, SECONDS_MS);

    child.kill('SIGCONT');
    await page.shows('#state', /^All blocks served$/);
    await page.shows('dd', /^0\n0\n0\n0\n/);
    assert.deepEqual(await page.texts('#age, .stale'), []);
  });

  it('says what to do when the gateway has gone, and sends the question again when it is back', async () => {
    await startLast();
    const { child, address } = await open();
    await page.enter('Hi');
    await grows();
    child.kill('SIGKILL');
    await page.shows('.ending', /^Cut off\. The connection to the gateway was lost\. Check that it is running/);
    await page.click('[data-action=again]');
    await page.shows('.ending', /^Not answered\. The gateway cannot be reached\. Check that it is running/);
    await start('gateway', '--port', new URL(address).port);
    await page.click('[data-action=again]');
    await grows();
    assert.deepEqual(await page.texts('.user'), ['Hi']);
  });
});
