import assert from 'node:assert/strict';
import { setImmediate } from 'node:timers/promises';
import { onAbort } from '#lib/async.js';

describe('onAbort', () => {
  it('calls back for a signal that has fired already, after it has returned and unless it is stopped', async () => {
    const calls = [];
    const signal = AbortSignal.abort();
    onAbort(signal, () => calls.push('watched'));
    onAbort(signal, () => calls.push('stopped'))();
    assert.deepEqual(calls, []);
    await setImmediate();
    assert.deepEqual(calls, ['watched']);
  });
});
