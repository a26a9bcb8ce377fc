// What a process and its descendants use, from Linux's /proc.
import { readdirSync, readFileSync } from 'node:fs';

const read = (pid: number, file: string): string => readFileSync(`/proc/${pid}/${file}`, 'utf8');
const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);

function family(root: number): number[] {
  const pids = readdirSync('/proc').map(Number).filter(Boolean);
  const parents = new Map(pids.map((pid) => [pid, Number(/^PPid:\s+(\d+)/m.exec(read(pid, 'status'))![1])]));
  const found = [root];
  for (const parent of found) found.push(...pids.filter((pid) => parents.get(pid) === parent));
  return found;
}

/**
 * Each page counts once, however many forks share it. Mapped files count as in the process that has the most of them:
 * their proportional share would shrink when another program, such as this one, maps the same files.
 */
export function memoryMb(root: number): number {
  const pids = family(root);
  const kb = (file: string, field: string): number[] =>
    pids.map((pid) => Number(new RegExp(`^${field}:\\s+(\\d+)`, 'm').exec(read(pid, file))?.[1] ?? 0));
  const own = sum([...kb('smaps_rollup', 'Pss_Anon'), ...kb('smaps_rollup', 'Pss_Shmem')]);
  return (own + Math.max(...kb('status', 'RssFile'))) / 1024;
}

/** Of the threads that are alive. */
export function cpuMs(root: number): number {
  const threadsNs = (pid: number): number[] =>
    readdirSync(`/proc/${pid}/task`).map((thread) => parseInt(read(pid, `task/${thread}/schedstat`)));
  return sum(family(root).flatMap(threadsNs)) / 1e6;
}
