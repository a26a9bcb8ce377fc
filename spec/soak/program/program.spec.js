import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { until } from '../../support/until.js';
import { temporaryFolder } from '../support.js';
import { fixture, isRunning, SERVER, soakProgram, startSoak, threadsOf } from './support.js';

const url = (path) => ['--url', `http://127.0.0.1:PORT${path}`];
const FAMILY = [process.execPath, fixture('family.mjs')];

describe('sepal soak on a program', function () {
  this.timeout(180_000);
  const temporary = temporaryFolder();
  const file = (name) => join(temporary.path, name);
  const pids = () => JSON.parse(readFileSync(file('pids')));

  it('measures every thread and child by name, but not npm, and ends them all', async () => {
    // The script's own NODE_OPTIONS replaces the soak's.
    const scripts = { start: `NODE_OPTIONS=--no-warnings node ${JSON.stringify(fixture('family.mjs'))}` };
    writeFileSync(file('package.json'), JSON.stringify({ scripts }));
    const env = { PIDS: file('pids'), npm_config_update_notifier: 'false' };
    const flags = [...url('/ok'), '--requests', 100, '--json'];
    const { report } = await soakProgram(flags, ['npm', 'start'], { env, cwd: temporary.path });
    assert.deepEqual(threadsOf(report).sort(), [
      'child idle.cjs 1',
      'cluster worker 1',
      'cluster worker 2',
      'main',
      'worker blocked.mjs 1',
      'worker blocked.mjs 2',
      'worker blocked.mjs 3',
      'worker eval 1 in child idle.cjs 1',
    ]);
    assert.deepEqual([report.totals.sessions, report.totals.failedSessions], [100, 0]);
    assert.deepEqual(pids().filter(isRunning), []);
  });

  it("gives the program's Node version", async () => {
    writeFileSync(file('version.cjs'), "Object.defineProperty(process, 'version', { value: 'v99.0.0' });");
    const command = [process.execPath, '--require', file('version.cjs'), ...SERVER.slice(1)];
    const { report } = await soakProgram([...url('/ok'), '--requests', 10, '--json'], command);
    assert.equal(report.run.nodeVersion, 'v99.0.0');
  });

  it('ends them all when the soak itself is killed', async () => {
    const flags = [...url('/ok'), '--duration', '1h', '--rate', 20, '--report', temporary.path];
    const { child, ended } = await startSoak(flags, FAMILY, { env: { PIDS: file('pids') } });
    await until(() => existsSync(file('samples.json')) || child.exitCode !== null, 'a sample', 120_000);
    assert.equal(pids().filter(isRunning).length, 7);
    child.kill('SIGKILL');
    await ended;
    await until(() => !pids().some(isRunning), 'the end of every process', 30_000);
  });

  it('sends each method, header and body with a new id, and leaves some requests early', async () => {
    const flags = [
      ...url('/slow/{id}?q={id}'),
      ...['--url', 'PUT http://127.0.0.1:PORT/slow {"id":{id}}', '--header', 'X-User: u{id}'],
      ...['--header', 'Cookie: a=1', '--header', 'cookie: b=2'],
      ...['--requests', 60, '--disconnects', '30%', '--seed', 1, '--report', file('page.html'), '--json'],
    ];
    const { report, stderr } = await soakProgram(flags, SERVER, { env: { LOG: file('log'), DELAY_MS: 500 } });
    const seen = readFileSync(file('log'), 'utf8').trim().split('\n').map(JSON.parse);
    const ids = seen.map(({ method, url, headers, body }) => {
      const id = headers['x-user'].slice(1);
      assert.equal(headers.cookie, 'a=1; b=2');
      const expected =
        method === 'GET' ? [`/slow/${id}?q=${id}`, '', undefined] : ['/slow', `{"id":${id}}`, 'application/json'];
      assert.deepEqual([url, body, headers['content-type']], expected);
      return id;
    });
    assert.equal(new Set(ids).size, ids.length);
    const { ends, latencyMs, sessionsPerSecond, durationMs } = report.totals;
    assert.equal(ends[200] + ends.disconnected, 60);
    assert.ok(seen.filter(({ left }) => left).length >= ends.disconnected / 2 && ends.disconnected > 5);
    assert.ok(latencyMs.p50 >= 295);
    assert.ok(Math.abs((sessionsPerSecond * durationMs) / 1000 - 60) < 1);
    assert.ok(stderr.includes(`Report: ${file('page.html')}\n`) && !stderr.includes('starting'));
    assert.match(readFileSync(file('page.html'), 'utf8'), /<dt>Requests<\/dt><dd>60</);
  });

  it('fails when the program exits, with its last output', async () => {
    const { code, stdout } = await soakProgram(url('/crash'));
    assert.equal(code, 4);
    assert.match(
      stdout,
      /^FAILED.*The program exited with code 1 during the run\n[^]*\| AssertionError.*the database has gone/,
    );
  });

  it('fails when most requests do', async () => {
    const { code, report } = await soakProgram([...url('/missing/?token=hush'), '--json'], [...SERVER, '--key=hush']);
    assert.doesNotMatch(JSON.stringify(report), /hush/);
    assert.deepEqual([code, report.findings[0].output], [4, 'starting']);
    assert.match(report.headline, /requests that were left to finish failed. The first: GET http.*: status 404/);
  });

  it('fails when the program ends before it answers', async () => {
    const { code, stdout } = await soakProgram(url('/'), [process.execPath, '-p', '"nothing to do"']);
    assert.equal(code, 4);
    assert.match(stdout, /never answered. It exited with code 0\n.*\n {2}\| nothing to do\n/);
  });

  it('fails when only the launcher of the server has the probe', async function () {
    if (process.platform !== 'linux') this.skip();
    const launch = `child_process.spawn('env', ['-i', 'PORT=' + process.env.PORT, ...${JSON.stringify(SERVER)}])`;
    const { code, stdout } = await soakProgram([...url('/ok'), '--requests', 10], [process.execPath, '-e', launch]);
    assert.equal(code, 4);
    assert.match(stdout, /no Node process that the soak can measure/);
  });

  it('measures a server that listens on a worker thread', async () => {
    const command = [process.execPath, '-e', `new worker_threads.Worker(${JSON.stringify(SERVER[1])})`];
    const { report } = await soakProgram([...url('/ok'), '--requests', 10, '--json'], command);
    assert.deepEqual(threadsOf(report), ['main', 'worker server.cjs 1']);
  });

  it("fails when most of a workload's requests do, though it never throws", async () => {
    writeFileSync(file('workload.mjs'), 'export default async ({ url }) => (await fetch(url)).text();');
    const { code, stdout } = await soakProgram([
      ...url('/missing'),
      '--workload',
      file('workload.mjs'),
      '--sessions',
      20,
    ]);
    assert.equal(code, 4);
    assert.match(stdout, /20 of the 20 requests failed, with status 404/);
  });

  it('says when most answers are redirects', async () => {
    const { stdout } = await soakProgram([...url('/moved'), '--requests', 20, '--disconnects', 0]);
    assert.match(stdout, /note: 20 of the 20 requests got a redirect/);
  });

  it('sends a form from a file as an editor saves it', async () => {
    writeFileSync(file('form'), '\uFEFFa=1&b=2\r\n');
    await soakProgram([...url('/ok'), '--body', `@${file('form')}`, '--requests', 1], SERVER, {
      env: { LOG: file('log') },
    });
    const { headers, body } = JSON.parse(readFileSync(file('log'), 'utf8').split('\n')[0]);
    assert.deepEqual([headers['content-type'], body], ['application/x-www-form-urlencoded', 'a=1&b=2']);
  });

  it('refuses a URL that answers before the program has started', async () => {
    const other = createServer((socket) => socket.end()).listen(0, '127.0.0.1');
    await once(other, 'listening');
    const { code, stderr } = await soakProgram(['--url', `http://127.0.0.1:${other.address().port}/`]);
    await once(other.close(), 'close');
    assert.equal(code, 2);
    assert.match(stderr, /Something already listens at http/);
  });

  it("counts a load command's requests in the program", async () => {
    const script = "for (let i = 0; i < 30; i++) await fetch('http://127.0.0.1:PORT/' + (i < 3 ? 'missing' : 'ok'))";
    const load = `"${process.execPath}" --input-type=module -e "${script}" && echo sent`;
    const { report, stderr } = await soakProgram(['--load', load, '--json']);
    const { sessions, failedSessions, ends } = report.totals;
    assert.deepEqual([report.ended, sessions, failedSessions, ends], ['finished', 30, 3, { 200: 27, 404: 3 }]);
    assert.match(stderr, /^sent$/m);
  });
});
