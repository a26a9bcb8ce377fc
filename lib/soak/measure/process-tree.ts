import { noop, settlesWithin } from '../../async.js';
import type { ProcessProbe, ProcessStatus, Traffic } from './probe/types.js';

/** Package managers, and whatever was installed by one. */
const TOOL = /[\\/]node_modules[\\/]|[\\/](npm|npx|yarn|pnpm|corepack)[^\\/]*$/;

export interface ProbedProcess {
  readonly probe: ProcessProbe;
  status: ProcessStatus;
  /** It only started the program, as npm and tsx's first process do. */
  isWrapper: boolean;
}

const isTool = ({ script = '', ports }: ProcessStatus): boolean => ports.length === 0 && TOOL.test(script);

/** The Node processes of a program, as they last described themselves. */
export class ProcessTree {
  /** Of every process, also those that have ended. */
  readonly traffic: Traffic = { requests: 0, statuses: {} };
  readonly #probes: () => ProcessProbe[];
  readonly #main: ProcessProbe | undefined;
  readonly #known = new Map<ProcessProbe, ProbedProcess>();
  readonly #asked = new WeakMap<ProcessProbe, { sinceMs: number; answered: Promise<void> }>();

  /** `main`, if it is known already, is never taken for a wrapper. */
  constructor(probes: () => ProcessProbe[], main?: ProcessProbe) {
    this.#main = main;
    this.#probes = probes;
  }

  /** Asks each process for its status, unless it still owes one. It waits for each until `timeoutMs` after asking. */
  async refresh(timeoutMs: number): Promise<void> {
    const waits = this.#probes().flatMap((probe) => {
      const asked = this.#asked.get(probe) ?? { sinceMs: performance.now(), answered: this.#ask(probe) };
      this.#asked.set(probe, asked);
      const leftMs = asked.sinceMs + timeoutMs - performance.now();
      return leftMs > 0 ? [settlesWithin(asked.answered, leftMs)] : [];
    });
    await Promise.all(waits);
  }

  /** Oldest first, without the wrappers. */
  processes(): ProbedProcess[] {
    const probes = new Set(this.#probes());
    for (const probe of this.#known.keys()) if (!probes.has(probe)) this.#known.delete(probe);
    const all = [...probes].flatMap((probe) => this.#known.get(probe) ?? []);
    const parents = new Set(all.map(({ status }) => status.parentPid));
    // It stays a wrapper when its child has ended, unless it turns out to be a server itself.
    for (const each of all) each.isWrapper = isTool(each.status) && (each.isWrapper || parents.has(each.status.pid));
    return all.filter(({ probe, isWrapper }) => !isWrapper || probe === this.#main);
  }

  /** The process that listens, or the highest one above it that is no wrapper. */
  findMain(): ProbedProcess | undefined {
    const all = this.processes();
    const topOf = (each: ProbedProcess): ProbedProcess => {
      const parent = all.slice(0, all.indexOf(each)).find(({ status }) => status.pid === each.status.parentPid);
      return parent ? topOf(parent) : each;
    };
    const server = all.find(({ status }) => status.ports.length > 0) ?? all.find(({ status }) => !isTool(status));
    return server && topOf(server);
  }

  async #ask(probe: ProcessProbe): Promise<void> {
    const status = await probe.status().catch(noop);
    this.#asked.delete(probe);
    if (!status) return;
    const known = this.#known.get(probe);
    const { traffic } = this;
    traffic.requests += status.requests - (known?.status.requests ?? 0);
    for (const [code, count] of Object.entries(status.statuses)) {
      traffic.statuses[code] = (traffic.statuses[code] ?? 0) + count - (known?.status.statuses[code] ?? 0);
    }
    if (known) known.status = status;
    else this.#known.set(probe, { probe, status, isWrapper: false });
  }
}
