import { type ChildProcess, fork } from 'node:child_process';
import { stripVTControlCharacters } from 'node:util';
import { noop, settlesWithin } from '../../../async.js';
import { ownFile } from '../../../own-file.js';
import type { Exit, Order } from './keeper.js';

/** How long a command's processes have to end after SIGTERM, before they are killed. */
export const GRACE_MS = 2000;
const KEPT_CHARS = 16 * 1024;
/** A process that could not be ended may hold the output open for ever. */
const OUTPUT_WAIT_MS = 1000;

/** A command of the user's, run by a keeper. It remembers the end of the output, and no more. */
export class Command {
  /** Resolves when the command and every process that it started have ended. */
  readonly ended: Promise<Exit>;
  /** `stop` was called, so its end is no news. */
  wasStopped = false;
  readonly #keeper: ChildProcess;
  #output = '';

  constructor(order: Omit<Order, 'graceMs'>, onOutput?: (text: string) => void) {
    const keeper = (this.#keeper = fork(ownFile('soak/load/program/keeper.js'), {
      execArgv: [],
      env: { ...process.env, NODE_OPTIONS: '' },
      // In a group of its own, so that neither Ctrl-C nor a signal to the soak's group reaches it.
      detached: true,
      stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    }));
    const streams = [keeper.stdout!, keeper.stderr!];
    for (const stream of streams) {
      stream.setEncoding('utf8').on('data', (text: string) => {
        this.#output += text;
        if (this.#output.length > 2 * KEPT_CHARS) this.#output = this.#output.slice(-KEPT_CHARS);
        onOutput?.(text);
      });
    }
    let exit: Exit = { code: null, text: 'was lost, because the process that kept it was killed' };
    const closed = new Promise((resolve) => keeper.on('close', resolve));
    keeper.on('message', (message: Exit) => (exit = message));
    keeper.on('error', ({ message }) => (exit = { code: null, text: `could not start: ${message}` }));
    this.ended = Promise.race([closed, new Promise((resolve) => keeper.on('exit', resolve))]).then(async () => {
      await settlesWithin(closed, OUTPUT_WAIT_MS);
      for (const stream of streams) stream.destroy();
      return exit;
    });
    keeper.send({ ...order, graceMs: GRACE_MS }, noop);
  }

  /** The end of what it has printed on both streams, without colours. */
  get output(): string {
    return stripVTControlCharacters(this.#output.slice(-KEPT_CHARS)).trimEnd();
  }

  async stop(): Promise<void> {
    this.wasStopped = true;
    this.#keeper.send('stop', noop);
    await this.ended;
  }
}
