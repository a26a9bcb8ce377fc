import assert from 'node:assert/strict';
import { sepal } from '../cli/support.js';
import { temporaryFolder } from '../soak/support.js';

// spec/soak/command.spec.js finds the leak in leaky.ts.
describe('the leak examples', function () {
  this.timeout(120_000);
  const temporary = temporaryFolder();
  const soak = async (...flags) =>
    JSON.parse((await sepal('soak', ...flags, '--report', temporary.path, '--json')).stdout);

  it('soak clean once fixed', async () => {
    const { verdict } = await soak('--handler', 'dist/examples/leak/fixed.js', '--sessions', '10000');
    assert.equal(verdict, 'clean');
  });

  it("get right answers from the workload's backend, through its proxy", async () => {
    const { ended, totals, verdict } = await soak('--workload', 'dist/examples/leak/workload.js', '--sessions', '128');
    assert.deepEqual([ended, totals.sessions, totals.failedSessions], ['finished', 128, 0]);
    assert.equal(verdict, 'inconclusive'); // So few sessions show no trend.
  });
});
