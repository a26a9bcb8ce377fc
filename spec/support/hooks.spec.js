import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { MessageChannel } from 'node:worker_threads';
import { until } from './until.js';

const path = (url) => fileURLToPath(new URL(url, import.meta.url));

describe('the check for survivors', () => {
  let run;
  let failures;
  const failure = (title) => failures.find((text) => text.includes(` ${title}:\n`)) ?? `"${title}" did not fail`;

  before(() => {
    const mocha = path(import.meta.resolve('mocha/bin/mocha.js'));
    const args = ['--no-config', '--no-color', '-t', '20000', '-r', path('hooks.js'), path('fixtures/planted.js')];
    const env = { ...process.env, SEPAL_SPEC_GRACE_MS: '20' };
    run = spawnSync(process.execPath, [mocha, ...args], { env, encoding: 'utf8', timeout: 25_000 });
    failures = run.stdout.split(/^ {2}\d+\) planted\n/m).slice(1);
  });

  for (const [title, survivor] of [
    ['thread', 'thread,'],
    ['port with no listener', 'port,'],
    ['port that is unreferenced', 'port,'],
    ['port that came in a message', 'port,'],
    ['timer', 'timer,'],
    ['timer that is unreferenced', 'timer,'],
    ['timer behind a promise', 'timer,'],
    ['server', 'server,'],
    ['socket', 'socket,'],
    ['child process', 'child process,'],
    ['session', 'session "s-7", of the pool'],
    ['session of a shared pool', 'session "s-8", of the pool'],
  ]) {
    it(`names a surviving ${title}, and where it was made`, () => {
      assert.match(failure(title), new RegExp(`${survivor} made\\n.*planted\\.js:\\d+`));
    });
  }

  it('finds one timer among thousands that were cleared', () => {
    assert.match(failure('timer among many'), /1 survived the spec/);
  });

  it("reports a spec's own failure first, and its survivors too", () => {
    const [own, survivors] = failures.filter((text) => text.includes(' own failure:\n'));
    assert.match(own, /Error: its own failure/);
    assert.match(survivors, /1 survived the spec/);
  });

  it('checks what a suite made when that suite ends', () => {
    const suites = failures.filter((text) => text.includes('survived the suite'));
    assert.equal(suites.length, 1);
    assert.match(suites[0], /untidy suite[^]*timer, made/);
  });

  it('goes on to pass the clean specs, and lets mocha exit', () => {
    assert.equal(run.stdout.match(/[✔√] clean: /g).length, 4);
    assert.equal(failures.length, 16);
    assert.equal(run.status, 16);
  });

  it('waits for what is still closing', () => {
    new MessageChannel().port1.close(); // The other port closes later. The check after this spec is the assertion.
  });
});

describe('until', () => {
  it('returns the first truthy answer', async () => {
    let calls = 0;
    assert.equal(await until(async () => ++calls === 3 && 'ready', 'the third call'), 'ready');
  });

  it('fails by its deadline, naming what it waited for', async () => {
    await assert.rejects(
      until(() => false, 'a miracle', 5),
      /Waited 5 ms for a miracle/,
    );
  });
});
