import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const HOST = fileURLToPath(new URL('fixtures/native-host.js', import.meta.url));

/** The scenarios, with their assertions, are in the host's file. */
function scenario(title, ...args) {
  it(title, async function () {
    if (process.platform === 'win32') this.skip();
    const options = { timeout: 50_000, killSignal: 'SIGKILL' };
    const { stdout, stderr } = await promisify(execFile)(process.execPath, [HOST, ...args], options);
    assert.deepEqual([stdout, stderr], ['survived\n', '']);
  });
}

describe('A thread inside a native addon', () => {
  scenario("is set aside at a task's time limit", 'timeLimit', 'synchronous');
  scenario('is set aside by a forced cancel', 'forceCancel', 'synchronous');
  scenario('is set aside by a restart', 'restart', 'synchronous');
  scenario('is set aside while predict awaits the addon', 'restart', 'asynchronous');
  scenario('is set aside while a handler awaits the addon', 'restart', 'asynchronous', 'handler');
  scenario('is set aside while the addon calls back into JavaScript', 'restart', 'callback');
  scenario('is set aside when a handler freezes', 'freeze', 'synchronous', 'handler');
  scenario('holds neither a processor nor its budget, if it is a handler', 'budget', 'synchronous', 'handler');
  scenario('does not hold up close', 'close', 'synchronous');
  scenario('does not hold up destroy', 'destroy', 'asynchronous');
  scenario('does not hold up a start that has timed out', 'startLimit', 'synchronous');
  scenario('is replaced only after its exit if hooks own its memory', 'hooks', 'synchronous');
  scenario('is not replaced while four are set aside', 'bound', 'synchronous');
});

describe('A thread that has an addon, but is stuck in JavaScript,', () => {
  scenario('is terminated in a loop', 'terminate', 'loop');
  scenario('is terminated in a loop after an await', 'terminate', 'loopAfterAwait');
  scenario('is terminated between the calls of a loop', 'terminate', 'loopOfCalls');
  scenario('is terminated in Atomics.wait', 'terminate', 'wait');
  scenario('is terminated in a regular expression', 'terminate', 'regex');
  scenario("is terminated in a handler's loop", 'terminate', 'loop', 'handler');
  scenario('is terminated in a wait that nothing can end', 'terminate', 'promise');
});
