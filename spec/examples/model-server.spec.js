import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

describe('the model server example', () => {
  it('shows one call at a time, a 429, and a disconnect that reaches the server', async () => {
    const main = 'dist/examples/model-server/main.js';
    const { stdout } = await promisify(execFile)(process.execPath, [main], { timeout: 25_000 });
    const answers = [...stdout.matchAll(/handler (\d): I AM (\w+) /g)];
    assert.equal(answers.map(([, , name]) => name).join(), 'ONE,TWO,THREE,FOUR');
    assert.equal(new Set(answers.map(([, handler]) => handler)).size, 4);
    assert.match(stdout, /at once on the model server: 1\n/);
    assert.match(stdout, /429, Retry-After [1-9]\d*: .*maxQueuedTasks/);
    assert.match(stdout, /aborted on the model server: 1\n {2}answered after it: 4\n$/);
  });
});
