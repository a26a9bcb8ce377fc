import { execFileSync } from 'node:child_process';
import { availableParallelism, freemem, totalmem } from 'node:os';
import { readKernelFile, usableCpus } from '../cpus.js';

/** An Arm core with less than this share of the fastest one's capacity is an efficiency core. */
const EFFICIENCY_CAPACITY = 0.7;

/** The kernel writes a set of CPUs as "0-3,8". */
const parseCpuList = (text = ''): number[] =>
  Array.from(text.matchAll(/(\d+)(?:-(\d+))?/g), ([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, i) => Number(first) + i),
  ).flat();

/** Those that this process may run on. Only Linux says. */
export const allowedCpus = (): number[] =>
  parseCpuList(/^Cpus_allowed_list:(.*)$/m.exec(readKernelFile('/proc/self/status'))?.[1]);

function linuxCores(): number {
  const about = (cpu: number, name: string): string => readKernelFile(`/sys/devices/system/cpu/cpu${cpu}/${name}`);
  const atoms = new Set(parseCpuList(readKernelFile('/sys/devices/cpu_atom/cpus')));
  const online = allowedCpus()
    .map((cpu) => ({
      cpu,
      core: about(cpu, 'topology/thread_siblings_list'),
      capacity: Number(about(cpu, 'cpu_capacity')),
    }))
    .filter(({ core }) => core);
  const least = EFFICIENCY_CAPACITY * Math.max(...online.map(({ capacity }) => capacity));
  const fast = online.filter(({ cpu, capacity }) => !atoms.has(cpu) && capacity >= least);
  return new Set((fast.length > 0 ? fast : online).map(({ core }) => core)).size;
}

/** Level 0 is the performance cores. An older Mac has no levels, and `-i` then skips that name. */
const macCores = (): number =>
  parseInt(execFileSync('/usr/sbin/sysctl', ['-in', 'hw.perflevel0.physicalcpu', 'hw.physicalcpu']).toString(), 10);

/**
 * The performance cores that this process can keep busy. ggml's threads spin while they wait for each other, so one
 * that shares a core, or is on a slow one, holds up all the rest.
 */
export function physicalCores(): number {
  const cores = process.platform === 'darwin' ? macCores() : linuxCores();
  // Where the system does not say: most processors have two threads to a core.
  return Math.min(cores || Math.ceil(availableParallelism() / 2), usableCpus());
}

/** Memory that could be had without swapping. macOS counts its file cache as used, so there it is all memory. */
export function availableBytes(): number {
  return Math.min(process.platform === 'darwin' ? totalmem() : freemem(), process.constrainedMemory() || Infinity);
}
