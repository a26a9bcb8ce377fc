import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { until } from '../../support/until.js';
import { freePort, node } from '../corpus/trial.js';
import { temporaryFolder } from '../support.js';
import { fixture } from './support.js';

describe('node --import sepal/soak/watch', function () {
  this.timeout(120_000);
  const temporary = temporaryFolder();
  const watched = (args, env) =>
    node(['--import', 'sepal/soak/watch', ...args], {
      env: { ...process.env, SEPAL_WATCH_REPORT: temporary.path, ...env },
    });
  const report = () => JSON.parse(readFileSync(join(temporary.path, 'report.json')));

  it('keeps the output and the exit code, and lets the program end', async () => {
    const { code, stdout, stderr } = await watched(['-e', 'console.log("mine"); process.exitCode = 7']);
    assert.deepEqual([code, stdout, report().ended], [7, 'mine\n', 'finished']);
    assert.match(stderr, /^INCONCLUSIVE[^]*^Report: /m);
  });

  it('counts real traffic, and gives its verdict when a signal ends the server', async () => {
    const PORT = await freePort();
    const running = watched([fixture('server.cjs')], { PORT });
    const ask = () =>
      fetch(`http://127.0.0.1:${PORT}/`, { headers: { connection: 'close' } }).then((reply) => reply.text());
    await until(() => existsSync(join(temporary.path, 'samples.json')), 'a sample', 60_000);
    await until(() => ask().catch(() => false), 'the server', 60_000);
    await ask();
    running.child.kill('SIGTERM');
    assert.equal((await running).code, 'SIGTERM');
    assert.deepEqual(report().totals.ends, { 200: 2 });
  });
});
