import { basename } from 'node:path';
import { noop, settlesWithin } from '../../async.js';
import type { Allowance } from '../report/types.js';
import { ANSWER_TIMEOUT_MS } from './memory-reader.js';
import { MAX_NAMES, Names } from './names.js';
import type { ProcessProbe, WorkerInfo } from './probe/types.js';
import type { ProbedProcess, ProcessTree } from './process-tree.js';
import type { Findings } from './record.js';
import { type MeasuredProcess, type MeasuredThread, NO_WORK, type Subject, type Work } from './subject.js';

export interface ProgramOptions {
  tree: ProcessTree;
  findings: Findings;
  /** The probe of the process whose main thread is `main`. */
  main: () => ProcessProbe | undefined;
  /** By default, the work is the requests that the program has served. */
  work?: (() => Work) | undefined;
  allowances?: Allowance[];
  onStop?: () => void;
}

/** A file's name, after its package's if it is in one. */
function fileOf(path = ''): string {
  if (path === '') return 'eval';
  const [, inPackage = ''] = /.*\/node_modules\/((?:@[^/]+\/)?[^/]+\/)/.exec(path) ?? [];
  return `${inPackage}${basename(path)}`;
}

/** A Node program: its processes, and the worker threads of each. */
export class ProgramSubject implements Subject {
  readonly allowances: Allowance[];
  readonly threadsSeen = new Map<string, { serves: boolean }>();
  nodeVersion: string | undefined;
  readonly #options: ProgramOptions;
  readonly #names = new Names();
  /** The last answer of each process, and whether it owes another. */
  readonly #workers = new WeakMap<ProcessProbe, { list: WorkerInfo[]; isAsked: boolean }>();
  #main: ProcessProbe | undefined;

  constructor(options: ProgramOptions) {
    this.allowances = options.allowances ?? [];
    this.#options = options;
  }

  async processes(): Promise<MeasuredProcess[]> {
    const { tree, findings, main } = this.#options;
    await tree.refresh(ANSWER_TIMEOUT_MS);
    if (this.#main !== (this.#main = main())) this.#names.reset();
    const named = tree.processes().flatMap((each) => {
      const name = this.#nameOf(each);
      return name === undefined ? [] : [{ name, ...each }];
    });
    named.sort((a, b) => Number(b.name === 'main') - Number(a.name === 'main'));
    this.nodeVersion = named[0]?.status.nodeVersion ?? this.nodeVersion;
    const workers = await Promise.all(named.map(({ probe }) => this.#workersOf(probe)));
    const wasFull = this.#names.isFull;
    const processes = named.map((each, i) => this.#measured(each.name, each, workers[i]!));
    this.#names.endRound();
    for (const [i, { threads }] of processes.entries()) {
      const { ports, requests } = named[i]!.status;
      const serves = ports.length > 0 || requests > 0;
      for (const { name } of threads) {
        this.threadsSeen.set(name, {
          serves: this.threadsSeen.get(name)?.serves || (serves && name === named[i]!.name),
        });
      }
    }
    if (this.#names.isFull && !wasFull)
      findings.add('note', `Only the first ${MAX_NAMES} threads are measured`, 'names');
    return processes;
  }

  async count(): ReturnType<Subject['count']> {
    const { tree, work } = this.#options;
    if (work) return { work: work(), gauges: {} };
    await tree.refresh(ANSWER_TIMEOUT_MS);
    const { requests, statuses } = tree.traffic;
    return { work: { ...NO_WORK, sessions: requests, ends: { ...statuses } }, gauges: {} };
  }

  residentBytes(): number {
    const { tree } = this.#options;
    void tree.refresh(0);
    return tree.processes().reduce((sum, { status }) => sum + status.resident, 0);
  }

  stop(): void {
    this.#options.onStop?.();
  }

  #nameOf({ probe, status: { pid, isClusterWorker, script } }: ProbedProcess): string | undefined {
    if (probe === this.#main) return 'main';
    return this.#names.of(`${pid}`, (n) => (isClusterWorker ? `cluster worker ${n}` : `child ${fileOf(script)} ${n}`));
  }

  async #workersOf(probe: ProcessProbe): Promise<WorkerInfo[]> {
    const known = this.#workers.get(probe) ?? { list: [], isAsked: false };
    this.#workers.set(probe, known);
    if (known.isAsked) return known.list;
    known.isAsked = true;
    const asked = probe.workers().then((list) => void (known.list = list), noop);
    await settlesWithin(
      asked.finally(() => (known.isAsked = false)),
      ANSWER_TIMEOUT_MS,
    );
    return known.list;
  }

  #measured(mainName: string, { probe, status: { pid } }: ProbedProcess, workers: WorkerInfo[]): MeasuredProcess {
    const isMain = mainName === 'main';
    const thread = (name: string, threadId: number): MeasuredThread => ({
      name,
      life: pid * 2 ** 24 + threadId,
      read: () => probe.readThread(threadId),
      snapshot: (path, isLast) => probe.snapshot(threadId, path, isLast),
    });
    const others = workers.flatMap(({ threadId, url }) => {
      const place = isMain ? '' : ` in ${mainName}`;
      const name = this.#names.of(`${pid} ${threadId}`, (n) => `worker ${fileOf(url)} ${n}${place}`);
      return name === undefined ? [] : [thread(name, threadId)];
    });
    return {
      name: isMain ? 'process' : `process of ${mainName}`,
      pid,
      threads: [thread(mainName, 0), ...others],
      read: () => probe.readProcess(),
    };
  }
}
