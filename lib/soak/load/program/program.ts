import { setTimeout as sleep } from 'node:timers/promises';
import { settlesWithin } from '../../../async.js';
import { SepalError } from '../../../errors.js';
import { mayListen } from '../../measure/listening.js';
import { ANSWER_TIMEOUT_MS } from '../../measure/memory-reader.js';
import { ProbeServer } from '../../measure/probe-server.js';
import type { ProcessProbe } from '../../measure/probe/types.js';
import { ProcessTree } from '../../measure/process-tree.js';
import type { Findings } from '../../measure/record.js';
import type { Settings } from '../../options.js';
import { timeText } from '../../report/text.js';
import { Command, GRACE_MS } from './command.js';
import { probedEnvironment } from './environment.js';
import { whyNotReady } from './ready.js';
import { idOf, withId } from './requests.js';

const POLL_MS = 100;
/** Connections stay with the cluster worker that accepted them, so one that starts late would get no load. */
const CLUSTER_WAIT_MS = 5000;
/** How long the command has to end after its main process has. Its exit code says more than that process's end. */
const WRAPPER_WAIT_MS = GRACE_MS + 1000;
const CLOSING_TURNS = 5;

const startFailed = (message: string): SepalError => new SepalError('START_FAILED', message);

/** The user's program: it starts it with the probe, waits until it answers, and reports it if it ends by itself. */
export class Program {
  readonly tree: ProcessTree;
  /** Undefined until it is ready, and after it has ended. */
  main: ProcessProbe | undefined;
  /** Whether its end would still decide the verdict. A snapshot may take more memory than it is allowed. */
  isJudged = (): boolean => true;
  readonly #settings: Settings;
  readonly #findings: Findings;
  readonly #server = new ProbeServer(GRACE_MS);
  readonly #env = probedEnvironment(this.#server);
  #command: Command | undefined;
  #reported: Promise<void> | undefined;

  constructor(settings: Settings, findings: Findings) {
    this.#settings = settings;
    this.#findings = findings;
    this.tree = new ProcessTree(() => this.#server.probes());
    findings.lastOutput = () => this.#command?.output;
  }

  /** The TCP ports that it listens on. */
  get ports(): number[] {
    return [...new Set(this.tree.processes().flatMap(({ status }) => status.ports))];
  }

  /** Starts it, or starts it again. */
  async start(): Promise<void> {
    await (this.#command ? this.#stop() : this.#server.listen());
    const { command: words, onOutput, showOutput } = this.#settings;
    const order = { command: words!, env: this.#env, marker: 'SEPAL_PROBE', folder: this.#server.folder };
    const command = (this.#command = new Command(order, showOutput ? onOutput : undefined));
    await this.#waitUntilReady(command);
    await this.tree.refresh(ANSWER_TIMEOUT_MS);
    const untilMs = performance.now() + CLUSTER_WAIT_MS;
    while (this.tree.processes().some(({ status }) => status.startingWorkers > 0) && performance.now() < untilMs) {
      await sleep(POLL_MS);
      await this.tree.refresh(POLL_MS);
    }
    const main = (this.main = this.tree.findMain()?.probe);
    if (!main || !this.#serves()) {
      const needs = 'It must run on this machine, outside any container, and inherit the environment';
      throw startFailed(`The server answers, but is no Node process that the soak can measure. ${needs}`);
    }
    void Promise.race([this.#server.ended(main), command.ended]).then(() => {
      if (!command.wasStopped) this.#reported = this.#reportEnd(command);
    });
  }

  /** Lets its event loops turn a few times, which a server needs to finish closing the connections that were left. */
  async catchUp(): Promise<void> {
    for (let turn = 0; turn < CLOSING_TURNS; turn++) await this.tree.refresh(ANSWER_TIMEOUT_MS);
  }

  /** Resolves when the findings have the program's end, if it has ended. */
  async endReported(): Promise<void> {
    await this.#reported;
  }

  async close(): Promise<void> {
    await this.#stop();
    this.#server.close();
  }

  /** A launcher has the probe even if its server has not, and would seem clean. */
  #serves(): boolean {
    const statuses = this.tree.processes().map(({ status }) => status);
    return statuses.some(({ ports, requests, pid }) => ports.length > 0 || requests > 0 || mayListen(pid));
  }

  async #stop(): Promise<void> {
    await this.#reported;
    this.main = undefined;
    await this.#command?.stop();
  }

  async #reportEnd(command: Command): Promise<void> {
    this.main = undefined;
    const isJudged = this.isJudged();
    // A wrapper such as nodemon outlives the program.
    const how = (await settlesWithin(command.ended, WRAPPER_WAIT_MS)) ? (await command.ended).text : 'ended';
    if (!isJudged) this.#findings.add('note', `The program ${how} during the heap snapshots`, 'program');
    else if (command.output.includes('JavaScript heap out of memory')) {
      this.#findings.add('out-of-memory', 'The program ran out of heap', 'main');
    } else this.#findings.add('program-ended', `The program ${how} during the run`);
  }

  async #waitUntilReady(command: Command): Promise<void> {
    const { startTimeoutMs, signal, onWaiting } = this.#settings;
    const startMs = performance.now();
    const giveUp = new AbortController();
    void command.ended.then(({ text }) => giveUp.abort(startFailed(`The program never answered. It ${text}`)));
    let waitingFor = 'the program';
    // A timer, because a request to a server that is still starting may wait for long.
    const ticker = setInterval(() => {
      const elapsedMs = performance.now() - startMs;
      onWaiting?.({ elapsedMs, waitingFor });
      if (signal?.aborted) giveUp.abort(startFailed(`Interrupted while waiting for ${waitingFor}`));
      if (elapsedMs < startTimeoutMs) return;
      giveUp.abort(startFailed(`Waited ${timeText(startTimeoutMs)} (--start-timeout) for ${waitingFor}`));
    }, POLL_MS);
    try {
      for (;;) {
        const missing = await this.#whatIsMissing(giveUp.signal);
        giveUp.signal.throwIfAborted();
        if (missing === undefined) return;
        waitingFor = missing;
        await sleep(POLL_MS);
      }
    } finally {
      clearInterval(ticker);
    }
  }

  async #whatIsMissing(signal: AbortSignal): Promise<string | undefined> {
    const { requests, seed, okStatuses } = this.#settings;
    await this.tree.refresh(POLL_MS);
    const { ports } = this;
    if (requests.length === 0) return ports.length > 0 ? undefined : 'the program to listen on a TCP port';
    for (const [i, request] of requests.entries()) {
      const why = await whyNotReady(withId(request, idOf(seed, -1 - i)), okStatuses, signal);
      if (why === undefined) continue;
      return `${request.origin}: ${why}${ports.length > 0 ? ` (the program listens on port ${ports.join(', ')})` : ''}`;
    }
    return undefined;
  }
}
