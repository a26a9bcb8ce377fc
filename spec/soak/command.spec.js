import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { judgeSamples, summarize } from 'sepal/soak';
import { sepalSoak } from './corpus/trial.js';
import { inline, MB, recordOf, temporaryFolder } from './support.js';

describe('sepal soak', function () {
  this.timeout(180_000);
  const temporary = temporaryFolder();

  /** Starts a run of an hour, and sends it a signal once it has a sample on disk. */
  async function signalled(signal, flags) {
    const running = sepalSoak(['--duration', '1h', '--rate', 50, '--report', temporary.path, '--json', ...flags]);
    while (!existsSync(join(temporary.path, 'samples.json')) && running.child.exitCode === null) await sleep(20);
    running.child.kill(signal);
    return running;
  }

  it("blames the example's variable, and keeps the snapshots apart from the report", async () => {
    const [report, snapshots] = ['report', 'snapshots'].map((name) => join(temporary.path, name));
    const flags = ['--sessions', 10_000, '--seed', 5, '--report', report, '--snapshots', snapshots];
    const { code, stdout } = await sepalSoak(['--handler', 'dist/examples/leak/leaky.js', ...flags]);
    assert.equal(code, 1);
    assert.match(stdout, /^LEAK: The heap of handler .*\n.* held by transcripts in .*leaky\.js:\d/);
    assert.match(stdout, /seed 5\n[^]*may hold secrets/);
    assert.deepEqual(readdirSync(report), ['report.html', 'report.json', 'samples.json']);
    assert.equal(`${(await sepalSoak(['--from', report])).stdout}Report: ${join(report, 'report.html')}\n`, stdout);
  });

  it('gives the verdict so far on SIGTERM, with nothing else on standard output, and loads no swarm or model', async () => {
    const handler = inline('console.log("loaded"); export default async function* () {}');
    const hooks = inline(`export function resolve(name, context, next) {
      if (/libp2p|koffi|node-llama-cpp/.test(name)) throw new Error(name);
      return next(name, context);
    }`);
    const guard = inline(`import { register } from 'node:module'; register(${JSON.stringify(hooks)});`);
    process.env.NODE_OPTIONS = `--import "${guard}"`;
    const running = signalled('SIGTERM', ['--handler', handler]);
    delete process.env.NODE_OPTIONS;
    const { code, stdout, stderr } = await running;
    assert.deepEqual([code, JSON.parse(stdout).ended], [3, 'interrupted']);
    assert.match(stderr, /seed \d+[^]*loaded/);
  });

  it('leaves the samples of a killed run for --from, and no earlier verdict', async () => {
    for (const name of ['report.html', 'report.json']) writeFileSync(join(temporary.path, name), 'Clean');
    assert.equal((await signalled('SIGKILL', [])).code, 'SIGKILL');
    assert.equal(JSON.parse(readFileSync(join(temporary.path, 'report.json'))).ended, 'unfinished');
    assert.match(readFileSync(join(temporary.path, 'report.html'), 'utf8'), /no verdict yet.*or was killed/);
    const { code, stdout } = await sepalSoak(['--from', temporary.path, '--json']);
    assert.deepEqual([code, JSON.parse(stdout).ended], [3, 'unfinished']);
  });

  it('judges samples again by another threshold, and prints their text as text', async () => {
    const record = recordOf({ 'handler 0/heap': (n) => MB + 50 * n });
    record.findings.push({ kind: 'note', message: 'a\n::error::\x1b[2J', count: 1 });
    writeFileSync(join(temporary.path, 'samples.json'), `\uFEFF${JSON.stringify(record)}\r\n`);
    const from = ['--from', temporary.path, '--report', temporary.path];
    const { code, stdout } = await sepalSoak([...from, '--max-bytes-per-session', 60]);
    assert.equal(code, 0);
    assert.ok(stdout.includes('note: a ::error:: [2J\n'));
    assert.equal((await sepalSoak(from)).code, 1);
    assert.equal(JSON.parse(readFileSync(join(temporary.path, 'report.json'))).verdict, 'leak');
  });

  it('counts no objects where one object grew', async () => {
    const record = recordOf({ 'handler 0/heap': (n) => MB + 50 * n });
    record.suspects['handler 0'] = [{ kind: 'string', count: 0, bytes: 2 * MB, path: ['log'], variable: 'log' }];
    writeFileSync(join(temporary.path, 'samples.json'), JSON.stringify(record));
    assert.match(summarize(await judgeSamples(temporary.path)), /\n +string grew by 2 MB, held by log\n/);
  });

  it('exits with 2 on bad usage, and names the cause', async () => {
    writeFileSync(join(temporary.path, 'samples.json'), '{"format":2}');
    const cases = [
      [['--duration', '8'], /such as 90s/],
      [['--sessions', 0], /sessions must be an integer from 1/],
      [['--sessions', 5, '--duration', '5s'], /not both/],
      [['--scenario', 'nope'], /one of churn/],
      [['--handler', 'missing.js'], /missing\.js is not a file/],
      [['--from', temporary.path, '--rate', 5], /cannot be used with option '--rate/],
      [['--from', temporary.path], /samples\.json: format/],
    ];
    for (const [flags, message] of cases) {
      const { code, stderr } = await sepalSoak(flags);
      assert.equal(code, 2, stderr);
      assert.match(stderr, message);
    }
  });
});
