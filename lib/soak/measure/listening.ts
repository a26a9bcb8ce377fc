import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

const LISTEN_STATE = '0A';

function orEmpty(read: () => string): string {
  try {
    return read();
  } catch {
    return ''; // The descriptor has been closed, or the machine has no IPv6.
  }
}

/**
 * Whether a process may hold a listening TCP socket. Linux knows that even of a native addon's, which the probe does
 * not see. It is true wherever the system does not tell.
 */
export function mayListen(pid: number): boolean {
  let links: string[];
  try {
    links = readdirSync(`/proc/${pid}/fd`).map((fd) => orEmpty(() => readlinkSync(`/proc/${pid}/fd/${fd}`)));
  } catch {
    return true;
  }
  return ['tcp', 'tcp6']
    .flatMap((table) => orEmpty(() => readFileSync(`/proc/${pid}/net/${table}`, 'latin1')).split('\n'))
    .map((line) => line.trim().split(/\s+/))
    .some(({ 3: state, 9: inode }) => state === LISTEN_STATE && links.includes(`socket:[${inode}]`));
}
