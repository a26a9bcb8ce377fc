import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { judgeSamples } from 'sepal/soak';
import { judge } from '#lib/soak/judge/verdict.js';
import { withoutPassingThreads } from '#lib/soak/measure/passing-threads.js';
import { ProgramSubject } from '#lib/soak/measure/program.js';
import { Findings } from '#lib/soak/measure/record.js';
import { MB, recordOf, temporaryFolder } from '../support.js';

const steady = () => 8 * MB;
const replacedOften = (sessions) => ({ value: 8 * MB, life: Math.floor(sessions / 10_000) });

/** Judges a program of `main`, with these workers and children. Those without a series never answered. */
async function reportOf(series, { workers = [], children = [] }) {
  const processes = [{}, ...children].map((status, pid) => ({
    probe: { workers: async () => (pid === 0 ? workers : []) },
    status: { pid, ports: [], requests: 0, ...status },
  }));
  const tree = { refresh() {}, processes: () => processes };
  const subject = new ProgramSubject({ tree, findings: new Findings(), main: () => processes[0].probe });
  await subject.processes();
  return judge(withoutPassingThreads(recordOf({ 'main/heap': steady, ...series }), subject.threadsSeen));
}

describe("a program's threads that cannot be judged", () => {
  const temporary = temporaryFolder();
  const server = { isClusterWorker: true, ports: [3000] };

  it('are named in a note, also if they never answered', async () => {
    const program = { workers: [{ threadId: 1, url: '/spin.js' }], children: [{ script: '/job.js' }] };
    const { verdict, findings } = await reportOf({ 'child job.js 1/heap': replacedOften }, program);
    assert.equal(verdict, 'clean');
    assert.match(findings[0].message, /not judged.*: worker spin.js, child job.js$/);
  });

  it('leave no verdict if they served the requests', async () => {
    const report = await reportOf({ 'cluster worker 1/heap': replacedOften }, { children: [server] });
    assert.match(report.headline, /ended too soon to be judged: cluster worker$/);
    const stored = join(temporary.path, 'report.json');
    writeFileSync(stored, JSON.stringify(report));
    assert.deepEqual([report.verdict, (await judgeSamples(stored)).verdict], ['inconclusive', 'inconclusive']);
  });

  it('do not matter if another server of their kind lasted', async () => {
    const series = { 'cluster worker 1/heap': replacedOften, 'cluster worker 2/heap': steady };
    assert.equal((await reportOf(series, { children: [server, server] })).verdict, 'clean');
  });
});
