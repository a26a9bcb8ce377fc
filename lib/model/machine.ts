import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism, freemem, totalmem } from 'node:os';

function countCores(): number {
  if (process.platform === 'darwin') return Number(execFileSync('/usr/sbin/sysctl', ['-n', 'hw.physicalcpu']));
  const root = '/sys/devices/system/cpu';
  const cpus = readdirSync(root).filter((name) => /^cpu\d+$/.test(name));
  return new Set(cpus.map((cpu) => readFileSync(`${root}/${cpu}/topology/thread_siblings_list`, 'utf8'))).size;
}

/** ggml's threads spin while they wait for each other, so two on one core are slower than one. */
export function physicalCores(): number {
  try {
    return Math.min(countCores(), availableParallelism());
  } catch {
    // The system does not say. Most processors have two threads to a core.
    return Math.ceil(availableParallelism() / 2);
  }
}

/** Memory that could be had without swapping. macOS counts its file cache as used, so there it is all memory. */
export function availableBytes(): number {
  return Math.min(process.platform === 'darwin' ? totalmem() : freemem(), process.constrainedMemory() || Infinity);
}
