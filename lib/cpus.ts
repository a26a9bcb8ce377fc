import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';

/** A file of the Linux kernel's, or '' where there is no such file. */
export function readKernelFile(path: string): string {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch {
    return '';
  }
}

/** In CPUs. No quota is written as "max" or -1. */
function quotaIn(folder: string): number {
  const read = (name: string): string => readKernelFile(join(folder, name));
  const [quota, period] = (read('cpu.max') || `${read('cpu.cfs_quota_us')} ${read('cpu.cfs_period_us')}`).split(' ');
  return Number(quota) > 0 && Number(period) > 0 ? Number(quota) / Number(period) : Infinity;
}

/** The tightest quota of this process's control group and those above it, in cgroups v1 or v2. */
function cpuQuota(): number {
  let quota = Infinity;
  for (const [, controllers, group] of readKernelFile('/proc/self/cgroup').matchAll(/^\d+:([^:]*):(\/.*)$/gm)) {
    if (controllers && !controllers.split(',').includes('cpu')) continue;
    // A container may see its own group at the root, and not under the path that is given here.
    for (let path = group!; ; path = dirname(path)) {
      quota = Math.min(quota, quotaIn(join('/sys/fs/cgroup', controllers ? 'cpu' : '', path)));
      if (path === '/') break;
    }
  }
  return quota;
}

/** How many threads can run at once. Node 20 takes no account of a container's quota. */
export const usableCpus = (): number => Math.max(1, Math.min(availableParallelism(), Math.floor(cpuQuota())));
