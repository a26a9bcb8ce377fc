// Machines that choose their own blocks. SEPAL_MAX_MEMORY stands in for each one's memory.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { sepalIn, Servers } from '../cli/support.js';
import { GOLDENS, openOrSkip, SMALL } from '../real/support.js';
import { canMakeNamespaces, Machines } from '../support/namespaces.js';
import { until } from '../support/until.js';

const STARTS = Number(process.env.SEPAL_SPEC_STARTS ?? 10);
/** In f32 the model takes about 700 MB on one machine. No two of these are enough. */
const MEMORIES_MB = [420, 320, 260];
const ORDERS = ['012', '210', '120', '021', '102', '201'];
const WAIT_MS = 300_000;

/** Each time that it loaded blocks, and why. */
const loadsOf = ({ log }) =>
  [...log.matchAll(/"(?:Loading blocks|Moving from blocks) ([^"]*)/g)].map(([, text]) => text);

describe('machines on one network', () => {
  const servers = new Servers();
  const machines = new Machines();
  const hosts = [1, 2, 3, 4, 5];
  let folder;

  before(function () {
    if (!canMakeNamespaces()) this.skip();
    machines.connect('lan', Object.fromEntries(hosts.map((host) => [host, `10.77.0.${host}/24`])));
    for (const host of hosts) machines.ip(host, 'route add multicast 224.0.0.0/4 dev lan');
  });
  beforeEach(async () => (folder = await mkdtemp(join(tmpdir(), 'sepal-'))));
  afterEach(async () => {
    await servers.close();
    await rm(folder, { recursive: true });
  });
  after(() => machines.close());

  const on = (host, ...variables) => [
    ...machines.inside(host),
    'env',
    `XDG_STATE_HOME=${folder}/${host}`,
    ...variables,
  ];

  describe(`with ${SMALL}, which fits on none of them,`, () => {
    const golden = GOLDENS.find(({ model, raw }) => model === SMALL && !raw);
    before(async function () {
      await openOrSkip(this, SMALL);
    });

    /** From the gateway, which is on the first machine's loopback. */
    async function ask(path, body) {
      const init = body && {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify(body),
      };
      const script = `fetch('http://127.0.0.1:8000${path}', ${JSON.stringify(init)}).then((reply) => reply.text()).then(console.log)`;
      const [command, ...args] = [...machines.inside(1), process.execPath, '-e', script];
      return JSON.parse((await promisify(execFile)(command, args, { timeout: WAIT_MS })).stdout);
    }

    for (let start = 0; start < STARTS; start++) {
      const memories = Array.from(ORDERS[(start >> 1) % ORDERS.length], (index) => MEMORIES_MB[index]);
      const atOnce = start % 2 === 1;
      it(`answer after two commands: ${memories.join(', ')} MB, ${atOnce ? 'at once' : 'in turn'}`, async () => {
        const machine = (host, ...more) => on(host, `SEPAL_MAX_MEMORY=${memories[host - 1]}MB`, ...more);
        const starting = [
          servers.startIn(machine(1, 'SEPAL_WEIGHTS=f32'), 'serve', SMALL, '--share', '--port', '8000'),
        ];
        const isMember = () => servers.last.log.includes('sepal invite');
        await Promise.race([until(isMember, 'the swarm to start', WAIT_MS), starting[0]]);
        // `serve` shows the token only on a terminal.
        const token = (await sepalIn(on(1), 'invite')).stdout.trim();
        for (const host of [2, 3]) {
          if (!atOnce) await starting.at(-1);
          starting.push(servers.startIn(machine(host), 'join', token));
        }
        const nodes = await Promise.all(starting);
        await until(() => nodes[0].output.includes('listening http'), 'the gateway', WAIT_MS);

        const messages = [{ role: 'user', content: golden.prompt }];
        const reply = await ask('/v1/chat/completions', { model: SMALL, messages, temperature: 0, max_tokens: 32 });
        assert.equal(
          reply.choices?.[0].message.content,
          golden.text,
          [JSON.stringify(reply), ...nodes.map(({ log }) => log)].join('\n'),
        );
        const { nodes: listed, contextTokens } = await ask('/status');
        const loads = nodes.map(loadsOf);
        console.log(`        ${loads.map(([first]) => first.split('.')[0]).join(', ')}`);
        assert.deepEqual(
          loads.map(({ length }) => length),
          [1, 1, 1],
          loads.join('\n'),
        );
        // Nor is one about to move.
        assert.deepEqual(
          listed.map(({ state, next }) => [state, next]),
          Array(3).fill(['online', undefined]),
        );
        assert.equal(contextTokens, 8192);
        assert.match(nodes[0].log, /\d+ MB of memory is missing|and will load them/);
      });
    }
  });

  it('find each other with --lan before they choose blocks', async () => {
    const flags = ['serve', 'tiny', '--num-blocks', '2', '--listen', '0.0.0.0:0', '--open', '--lan'];
    const first = await servers.startIn(on(1), ...flags);
    const nodes = [first, ...(await Promise.all(hosts.slice(1).map((host) => servers.startIn(on(host), ...flags))))];
    const loads = nodes.flatMap(loadsOf);
    assert.equal(loads.length, hosts.length, loads.join('\n'));
    const blocks = loads.flatMap((text) => [parseInt(text), parseInt(text) + 1]);
    assert.equal(new Set(blocks).size, 6, loads.join('\n'));
    // Only the first may think that its blocks are missing.
    assert.deepEqual(
      loads.map((text) => text.includes('No other node has blocks 0:')),
      [true, false, false, false, false],
    );
  });
});
