import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const UNIT = fileURLToPath(new URL('../../examples/systemd/sepal.service', import.meta.url));

describe('the systemd unit', () => {
  it('passes `systemd-analyze verify` without a word about it', function () {
    this.timeout(60_000);
    const { error, status, stderr } = spawnSync('systemd-analyze', ['verify', UNIT], { encoding: 'utf8' });
    if (error?.code === 'ENOENT') this.skip();
    assert.equal(status, 0, stderr);
    // An unknown key is only a warning. Others may be about the machine's own units.
    assert.doesNotMatch(stderr, /sepal/);
  });
});
