import { noop, settlesWithin } from '../../async.js';
import type { Reading } from './history.js';
import type { ThreadReading } from './probe/types.js';
import type { Findings } from './record.js';
import type { MeasuredProcess, MeasuredThread, Subject } from './subject.js';

/** A thread that is slower than this leaves a gap in its series. */
export const ANSWER_TIMEOUT_MS = 10_000;

/** Reads the memory of every thread and process of a subject. */
export class MemoryReader {
  readonly #subject: Subject;
  readonly #findings: Findings;
  /** Those that have not answered the last request. They are skipped, so requests cannot pile up. */
  readonly #busy = new Set<string>();

  constructor(subject: Subject, findings: Findings) {
    this.#subject = subject;
    this.#findings = findings;
  }

  /** The thread that has this name now. */
  async thread(name: string): Promise<MeasuredThread | undefined> {
    const processes = await this.#subject.processes();
    return processes.flatMap(({ threads }) => threads).find((thread) => thread.name === name);
  }

  async sample(): Promise<Reading[]> {
    const processes = await this.#subject.processes();
    return (await Promise.all(processes.map((each) => this.#readProcess(each)))).flat();
  }

  /** One thread, after a collection. Undefined if it is down or does not answer. */
  async read(name: string): Promise<ThreadReading | undefined> {
    const thread = await this.thread(name);
    return thread && this.#readThread(thread);
  }

  async #readProcess(process: MeasuredProcess): Promise<Reading[]> {
    const [main, ...workers] = process.threads;
    const ofWorkers = await Promise.all(workers.map((thread) => this.#readThread(thread)));
    // The main thread is read last, so that its collection frees what the requests above allocated.
    const answers = [await this.#readThread(main!), ...ofWorkers];
    const whole = answers[0] && (await this.#ask(process.name, process.pid, () => process.read()));

    const readings: Reading[] = [];
    const add = (owner: string, life: number, metric: string, unit: Reading['unit'], value?: number): void => {
      if (value !== undefined) readings.push({ owner, metric, unit, value, life });
    };
    let native = whole?.resident ?? NaN;
    for (const [i, { name, life }] of process.threads.entries()) {
      const answer = answers[i];
      add(name, life, 'heap', 'bytes', answer?.heap);
      add(name, life, 'external', 'bytes', answer?.external);
      add(name, life, 'handles', 'count', answer?.handles);
      native -= answer ? answer.physical + answer.external : NaN;
    }
    const { name, pid } = process;
    add(name, pid, 'resident', 'bytes', whole?.resident);
    if (whole && !process.isChanging) {
      add(name, pid, 'native', 'bytes', native);
      add(name, pid, 'descriptors', 'count', whole.descriptors);
      add(name, pid, 'threads', 'count', whole.threads);
    }
    return readings;
  }

  async #readThread(thread: MeasuredThread): Promise<ThreadReading | undefined> {
    const { name, life } = thread;
    const reading = await this.#ask(name, life, () => thread.read());
    if (reading?.collectedFiles) {
      const message = `A FileHandle on ${name} was never closed. Node closed it when it became garbage`;
      this.#findings.add('unclosed-file', message, name, reading.collectedFiles);
    }
    return reading;
  }

  async #ask<T>(name: string, life: number, read: () => Promise<T>): Promise<T | undefined> {
    const key = `${life} ${name}`;
    if (this.#busy.has(key)) return undefined;
    this.#busy.add(key);
    let reading: T | undefined;
    const asked = read().then((answer) => void (reading = answer), noop);
    await settlesWithin(
      asked.finally(() => this.#busy.delete(key)),
      ANSWER_TIMEOUT_MS,
    );
    return reading;
  }
}
