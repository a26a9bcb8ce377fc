import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ProcessTree } from '../../measure/process-tree.js';
import type { Recorder } from '../../measure/recorder.js';
import type { Settings } from '../../options.js';
import type { Load } from '../target.js';
import { Command } from './command.js';
import { Served } from './served.js';

const POLL_MS = 50;

/** Load from a command of the user's, such as k6. The program's probe counts the requests and their statuses. */
export class CommandLoad implements Load {
  readonly isExternal = true;
  abortsSessions = false;
  counting = true;
  isOver = false;
  readonly #tree: ProcessTree;
  readonly #recorder: Recorder;
  readonly #settings: Settings;
  readonly #served: Served;
  #command: Command | undefined;
  #stopped: Promise<unknown> = Promise.resolve();

  constructor(tree: ProcessTree, recorder: Recorder, settings: Settings) {
    this.#tree = tree;
    this.#recorder = recorder;
    this.#settings = settings;
    this.#served = new Served(tree.traffic, settings.okStatuses);
  }

  get begun(): number {
    return this.#served.requests;
  }

  /** Starts the command if it is not running. After the run, that repeats it between the heap snapshots. */
  async begin(): Promise<void> {
    if (!this.#command && !(this.isOver && this.counting)) this.#start();
    await sleep(POLL_MS);
    await this.#tree.refresh(POLL_MS);
  }

  async idle(): Promise<void> {
    await this.#stopped;
  }

  /** The command cannot be paused, so samples are taken under load. */
  async waitUntilIdle(): Promise<void> {}

  /** The command has its own time limits. */
  checkForHangs(): void {}

  mostlyFails(atLeast: number): boolean {
    return this.counting && this.begun >= atLeast && this.#served.mostlyFails;
  }

  abort(): void {
    this.#stopped = Promise.all([this.#stopped, this.#command?.stop()]);
    this.#command = undefined;
  }

  reportFailures(): void {
    const { findings } = this.#recorder;
    if (this.begun === 0 && this.isOver) findings.add('run-failed', 'The load command sent the program no request');
    this.#recorder.failedSessions = this.#served.failed;
    this.#served.reportFailures(findings);
  }

  #start(): void {
    const { load, onOutput } = this.#settings;
    const order = {
      command: load!,
      env: { ...process.env, SEPAL_LOAD_MARKER: randomUUID() },
      marker: 'SEPAL_LOAD_MARKER',
    };
    const command = (this.#command = new Command(order, this.counting ? onOutput : undefined));
    void command.ended.then(({ code, text }) => {
      if (command.wasStopped) return;
      this.#command = undefined;
      this.isOver = true;
      if (code === 0 || !this.counting) return;
      this.#recorder.findings.add('run-failed', `The load command ${text}: ${command.output.slice(-400)}`);
    });
  }
}
