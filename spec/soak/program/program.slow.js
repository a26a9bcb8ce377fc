import assert from 'node:assert/strict';
import { resolve } from 'node:path';
import { temporaryFolder } from '../support.js';
import { fixture, soakProgram } from './support.js';

describe('a program that starts a worker for each request', () => {
  it('survives being measured while they end', async () => {
    const flags = ['--url', 'http://127.0.0.1:PORT/thread', '--concurrency', 3, '--duration', '40s', '--json'];
    const { report } = await soakProgram(flags);
    assert.deepEqual([report.ended, report.totals.failedSessions], ['finished', 0], report.headline);
    assert.ok(report.findings.some(({ message }) => /ended too soon.*worker eval/.test(message)));
  });
});

describe('a leak in a program', () => {
  const temporary = temporaryFolder();
  const blamed = ({ findings }) => findings.find(({ suspects }) => suspects).suspects[0];
  const soak = (path, command, flags = []) =>
    soakProgram(['--url', `http://127.0.0.1:PORT${path}`, '--snapshots', temporary.path, '--json', ...flags], command);

  it('of 100 bytes a request in Express is named with default flags', async () => {
    const server = resolve('examples/leak/server.cjs');
    const { code, report } = await soak('/items/{id}', [process.execPath, server]);
    const { variable, file, line } = blamed(report);
    assert.deepEqual([code, variable, file, line], [1, 'lastSeen', server, 4]);
  });

  it('that fills its heap is named after a restart', async () => {
    const { report } = await soak('/hoard', [process.execPath, '--max-old-space-size=100', fixture('server.cjs')]);
    assert.deepEqual([report.verdict, report.ended, blamed(report).variable], ['leak', 'stopped-early', 'hoard']);
  });

  it("is named under autocannon's load", async () => {
    const load = 'npx autocannon --amount 20000 --idReplacement "http://127.0.0.1:PORT/items/[<id>]/"';
    const { report } = await soak('/', [process.execPath, 'examples/leak/server.cjs'], ['--load', load]);
    assert.deepEqual([report.totals.sessions, blamed(report).variable], [20_000, 'lastSeen']);
  });
});
