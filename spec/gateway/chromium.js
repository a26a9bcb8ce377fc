import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

// Containers seldom allow its sandbox, and it opens only the gateway's page.
const FLAGS = [
  'headless no-sandbox no-first-run remote-debugging-pipe disable-gpu disable-quic disable-sync',
  'disable-background-networking disable-component-update',
].flatMap((line) => line.split(' ').map((flag) => `--${flag}`));

/** One tab, driven by the DevTools protocol: JSON on two pipes, each message ended by a zero byte. */
export async function openPage(url) {
  const profile = await mkdtemp(join(tmpdir(), 'sepal-'));
  const flags = [...FLAGS, `--user-data-dir=${profile}`, '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'];
  const stdio = ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'];
  const child = spawn(process.env.CHROMIUM ?? 'chromium', flags, { stdio });
  await once(child, 'spawn');
  const closed = once(child, 'close');
  const waiting = new Map();
  let [rest, sent] = ['', 0];
  child.stdio[4].setEncoding('utf8').on('data', (text) => {
    const messages = (rest + text).split('\0');
    rest = messages.pop();
    for (const message of messages.map((each) => JSON.parse(each))) waiting.get(message.id)?.(message);
  });

  async function call(method, params, sessionId) {
    const id = ++sent;
    child.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const { result, error } = await new Promise((resolve) => waiting.set(id, resolve));
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  const { targetId } = await call('Target.createTarget', { url: 'about:blank' });
  const { sessionId } = await call('Target.attachToTarget', { targetId, flatten: true });
  await call('Page.navigate', { url }, sessionId);
  return {
    /** The value of an expression in the page. */
    async run(expression) {
      const { result, exceptionDetails } = await call(
        'Runtime.evaluate',
        { expression, returnByValue: true },
        sessionId,
      );
      if (exceptionDetails) throw new Error(result.description);
      return result.value;
    },
    async close() {
      child.stdio[3].end();
      await closed;
      await rm(profile, { recursive: true, maxRetries: 5 });
    },
  };
}
