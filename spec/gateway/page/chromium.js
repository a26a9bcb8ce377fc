import { spawn } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { until } from '../../support/until.js';

// Containers seldom allow its sandbox, and it opens only the gateway's page.
const FLAGS = [
  'headless no-sandbox no-first-run remote-debugging-pipe disable-gpu disable-quic disable-sync',
  'disable-background-networking disable-component-update',
].flatMap((line) => line.split(' ').map((flag) => `--${flag}`));

/** Driven by the DevTools protocol: JSON on two pipes, each message ended by a zero byte. */
export async function startBrowser() {
  const profile = await mkdtemp(join(tmpdir(), 'sepal-'));
  const flags = [...FLAGS, `--user-data-dir=${profile}`, '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'];
  const stdio = ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'];
  const child = spawn(process.env.CHROMIUM ?? 'chromium', flags, { stdio });
  await once(child, 'spawn');
  const closed = once(child, 'close');
  /** A reply is emitted by its id, and an event by its tab and name. */
  const arrivals = new EventEmitter();
  let [rest, sent] = ['', 0];
  child.stdio[4].setEncoding('utf8').on('data', (text) => {
    const messages = (rest + text).split('\0');
    rest = messages.pop();
    for (const message of messages.map((each) => JSON.parse(each))) {
      arrivals.emit(message.id ?? `${message.sessionId} ${message.method}`, message);
    }
  });

  async function call(method, params, sessionId) {
    const id = ++sent;
    child.stdio[3].write(`${JSON.stringify({ id, method, params, sessionId })}\0`);
    const [{ result, error }] = await once(arrivals, id);
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  return {
    async open(url) {
      const { targetId } = await call('Target.createTarget', { url: 'about:blank' });
      const { sessionId } = await call('Target.attachToTarget', { targetId, flatten: true });
      const tab = new Tab(
        (method, params) => call(method, params, sessionId),
        (name) => once(arrivals, `${sessionId} ${name}`),
      );
      await tab.call('Page.enable');
      await tab.call('Emulation.setFocusEmulationEnabled', { enabled: true });
      await tab.resize(1100, 620);
      await tab.load('Page.navigate', { url });
      return tab;
    },
    async close() {
      child.stdio[3].end();
      await closed;
      await rm(profile, { recursive: true, maxRetries: 5 });
    },
  };
}

/** It clicks and types as a person does, so that focus moves too. */
class Tab {
  constructor(call, nextEvent) {
    Object.assign(this, { call, nextEvent });
  }

  /** The value of an expression in the page. */
  async run(expression) {
    const { result, exceptionDetails } = await this.call('Runtime.evaluate', {
      expression,
      returnByValue: true,
      awaitPromise: true,
    });
    if (exceptionDetails) throw new Error(result.description);
    return result.value;
  }

  /** An expression's value for each match, which it knows as `it`. */
  each(selector, expression) {
    return this.run(`[...document.querySelectorAll(${JSON.stringify(selector)})].map((it) => ${expression})`);
  }

  texts(selector) {
    return this.each(selector, 'it.textContent');
  }

  /** Waits until the matches' texts, a line each, fit the pattern. */
  async shows(selector, pattern, timeoutMs = 60_000) {
    let text;
    const fits = async () => pattern.exec((text = (await this.texts(selector)).join('\n')));
    return until(fits, `${selector} to match ${pattern}`, timeoutMs).catch((error) => {
      throw new Error(`${error.message}. It has: ${text}`);
    });
  }

  async click(selector) {
    const [box] = await this.each(selector, 'it.getBoundingClientRect().toJSON()');
    const click = { x: box.x + box.width / 2, y: box.y + box.height / 2, button: 'left', clickCount: 1 };
    for (const type of ['mousePressed', 'mouseReleased'])
      await this.call('Input.dispatchMouseEvent', { type, ...click });
  }

  type(text) {
    return this.call('Input.insertText', { text });
  }

  /** Types into whatever has the focus, and presses Enter. */
  async enter(text) {
    await this.type(text);
    for (const type of ['keyDown', 'keyUp']) await this.call('Input.dispatchKeyEvent', { type, key: 'Enter' });
  }

  resize(width, height) {
    return this.call('Emulation.setDeviceMetricsOverride', { width, height, deviceScaleFactor: 1, mobile: false });
  }

  /** It asks the page nothing meanwhile, because a question fails if the old page goes first. */
  async load(method, params) {
    await Promise.all([this.nextEvent('Page.loadEventFired'), this.call(method, params)]);
  }

  reload() {
    return this.load('Page.reload');
  }

  close() {
    return this.call('Page.close');
  }
}
