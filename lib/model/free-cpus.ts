// ggml's threads wait for each other by spinning. One more of them than there are free CPUs makes a model several
// times slower, so their number follows what other programs leave.
import { cpus } from 'node:os';
import { readKernelFile } from '../cpus.js';
import { sum } from '../sum.js';
import { allowedCpus } from './machine.js';

const SAMPLE_MS = 250;
/** A CPU that other programs use for less of the time than this counts as free. */
const TOLERANCE = 0.4;

/** Totals since the start, of the CPUs that this process may run on. */
interface CpuTimes {
  readonly cpus: number;
  readonly idle: number;
  readonly total: number;
  readonly atMs: number;
  /** Of this process. */
  readonly ownMs: number;
}

/** On Linux, `os.cpus` would also read every CPU's description and frequency, and does not tell their numbers. */
function eachCpu(allowed: ReadonlySet<number>): { idle: number; total: number }[] {
  if (process.platform !== 'linux') return cpus().map(({ times }) => ({ ...times, total: sum(Object.values(times)) }));
  const lines = [...readKernelFile('/proc/stat').matchAll(/^cpu(\d+) (.*)$/gm)];
  return lines
    .filter(([, cpu]) => allowed.has(Number(cpu)))
    .map(([, , fields]) => {
      // User, nice, system, idle, waiting for I/O, two kinds of interrupt, and stolen by the hypervisor.
      const ticks = fields!.split(' ', 8).map(Number);
      return { idle: sum(ticks.slice(3, 5)), total: sum(ticks) };
    });
}

function readTimes(allowed: ReadonlySet<number>): CpuTimes {
  const each = eachCpu(allowed);
  const { user, system } = process.cpuUsage();
  const [idle, total] = [sum(each.map((cpu) => cpu.idle)), sum(each.map((cpu) => cpu.total))];
  return { cpus: each.length, idle, total, atMs: performance.now(), ownMs: (user + system) / 1000 };
}

/** Calls back four times a second with the CPUs that were idle or ours, from 1. Returns the function that stops. */
export function watchFreeCpus(callback: (free: number) => void): () => void {
  const allowed = new Set(allowedCpus());
  let last = readTimes(allowed);
  const timer = setInterval(() => {
    const [before, now] = [last, (last = readTimes(allowed))];
    if (now.total <= before.total) return; // Some sandboxes count nothing.
    const idle = (now.cpus * (now.idle - before.idle)) / (now.total - before.total);
    const own = (now.ownMs - before.ownMs) / (now.atMs - before.atMs);
    callback(Math.max(1, Math.floor(idle + own + TOLERANCE)));
  }, SAMPLE_MS).unref();
  return () => clearInterval(timer);
}
