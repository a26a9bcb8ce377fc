import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { Servers } from '../cli/support.js';
import { freePort } from '../soak/corpus/trial.js';
import { blocksOf, run, textsIn, useProject } from './support.js';

const { bin, scripts } = JSON.parse(readFileSync('package.json', 'utf8'));
const blocks = blocksOf('README.md');
const files = textsIn(blocks, 'js');
const commands = textsIn(blocks, 'sh').flatMap((text) =>
  text
    .replace(/\s*#.*/g, '')
    .trim()
    .split(/\n+| && /),
);

// Commands run as written, but on seeded weights, a free port and a short load, so that nothing is downloaded.
describe("the README's code blocks", function () {
  this.timeout(120_000);
  const project = useProject();
  const { node } = project;
  const servers = new Servers();

  beforeEach(() => files.forEach(project.write));
  afterEach(() => servers.close());

  it('are programs or commands', () => {
    assert.equal(files.length + textsIn(blocks, 'sh').length, blocks.length);
  });

  it('print what their comments say', () => project.expectOutput('main.mjs', files.join('')));

  async function start() {
    const { stdout } = await run('sh', ['-c', `${scripts.start} --model tiny --max-tokens 8`]);
    assert.match(stdout, /8 tokens at [^]*Still held: 0 sessions/);
  }

  async function soak([command, ...words]) {
    const port = await freePort();
    const args = words.map((word) => word.replaceAll("'", '').replace('3000', port));
    project.write(
      `// server.js\nrequire('node:http').createServer((_, response) => response.end()).listen(${port}, '127.0.0.1');`,
    );
    const { stdout } = await node(resolve(bin.sepal), command, '--sessions', '10000', '--report', '.', ...args);
    assert.match(stdout, /^CLEAN/);
  }

  async function serve([command, , ...flags]) {
    const { child, output } = await servers.start(command, 'tiny', ...flags, '--port', '0');
    let url = /http:\S+/.exec(output)?.[0];
    for await (const text of url ? [] : child.stdout.iterator({ destroyOnReturn: false })) {
      if ((url = /http:\S+/.exec(text)?.[0])) break;
    }
    assert.match(await (await fetch(url, { headers: { connection: 'close' } })).text(), /<title>/);

    // The examples for OpenAI's API ask for this very command.
    const sdk = await node(resolve('dist/examples/openai/chat.js'), url);
    assert.match(sdk.stdout, /^> Name one ocean\.$[^]*^\([1-9]\d* of \d+ prompt tokens reused\)$/m);
    assert.match((await run('sh', ['examples/openai/chat.sh', url])).stdout, /"delta":[^]*^data: \[DONE\]$/m);
  }

  /** These listen beyond loopback, so spec/slow/shares.slow.js runs them, in network namespaces. */
  async function lookUp([command, ...words]) {
    const { stdout } = await node(resolve(bin.sepal), command, '--help');
    assert.match(stdout, new RegExp(`^Usage: sepal ${command} `));
    for (const flag of words.filter((word) => word.startsWith('--'))) assert.ok(stdout.includes(`  ${flag} `), flag);
  }

  for (const command of commands) {
    const [program, ...words] = command.split(/\s+/);
    const script = program === 'npm' && (words[0] === 'run' ? words[1] : words[0]);
    const check =
      command === 'npm start' ? start : program === 'npx' && words[0] === 'sepal' && { soak, serve }[words[1]];
    // Installs need the registry, and are run by `npm run test:package`.
    if (script === 'ci' || script === 'install') continue;
    if (words[1] === 'join' || words.includes('--share'))
      it(`name real flags in \`${command}\``, () => lookUp(words.slice(1)));
    else if (check) it(`run \`${command}\``, () => check(words.slice(1)));
    else it(`name a script in \`${command}\``, () => assert.ok(Object.hasOwn(scripts, script), 'No spec runs it'));
  }
});
