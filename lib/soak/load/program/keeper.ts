// The process that starts a command and ends all of it. It outlives the soak, so it does that even if the soak is
// killed with SIGKILL. If the keeper is killed too, only the Node processes end, through their probes.
import { execFileSync, spawn } from 'node:child_process';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

export interface Order {
  /** The program and its arguments, or a line for the shell. */
  command: readonly string[] | string;
  env: NodeJS.ProcessEnv;
  /** The variable in `env` whose value no other process has. */
  marker: string;
  /** How long its processes have after SIGTERM. */
  graceMs: number;
  /** Deleted if the soak dies. */
  folder?: string | undefined;
}

export interface Exit {
  code: number | null;
  /** Such as `exited with code 1`. */
  text: string;
}

const KILL_WAIT_MS = 5000;

function signal(pid: number, name: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, name);
  } catch {
    return false; // It has ended.
  }
}

interface Running {
  pid: number;
  parent: number;
  group: number;
  /** Unlike a pid, it is never used again. */
  key: string;
}

function readProc(pid: number, file: string): string {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return ''; // It is no process, has ended, or is another user's.
  }
}

function allRunning(): Running[] {
  return readdirSync('/proc')
    .map(Number)
    .flatMap((pid) => {
      const stat = readProc(pid, 'stat');
      const { 0: state, 1: parent, 2: group, 19: startedAt } = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
      if (!state || state === 'Z') return [];
      return [{ pid, parent: Number(parent), group: Number(group), key: `${pid} ${startedAt}` }];
    });
}

/**
 * What is left of a process group. On Linux it includes those that left the group, if they have the marker or descend
 * from one that counts. `known` remembers them, because a process loses its parent when that ends.
 */
function survivors(group: number, marker: string, known: Set<string>): number[] {
  if (process.platform !== 'linux') return signal(-group, 0) ? [-group] : [];
  const all = allRunning();
  const isMarked = ({ pid }: Running): boolean => readProc(pid, 'environ').includes(`${marker}\0`);
  const found = new Set(all.filter((each) => each.group === group || known.has(each.key) || isMarked(each)));
  for (const { pid, key } of found) {
    known.add(key);
    for (const each of all) if (each.parent === pid) found.add(each);
  }
  return [...found].map(({ pid }) => pid);
}

async function endAll(group: number, { env, marker, graceMs }: Order): Promise<void> {
  if (process.platform === 'win32') {
    if (signal(group, 0)) execFileSync('taskkill', ['/pid', String(group), '/t', '/f'], { stdio: 'ignore' });
    return;
  }
  const known = new Set<string>();
  const left = (): number[] => survivors(group, `${marker}=${env[marker]}`, known);
  for (const pid of left()) signal(pid, 'SIGTERM');
  const killMs = performance.now() + graceMs;
  for (let pids; (pids = left()).length > 0 && performance.now() < killMs + KILL_WAIT_MS; await sleep(20)) {
    if (performance.now() > killMs) for (const pid of pids) signal(pid, 'SIGKILL');
  }
}

async function keep(order: Order): Promise<void> {
  const { command, env, folder } = order;
  const [file, ...args] = typeof command === 'string' ? [command] : command;
  const isWindows = process.platform === 'win32';
  // Its input stays open, because some servers take the end of it for a request to stop.
  const child = spawn(file!, args, {
    env,
    shell: typeof command === 'string' || isWindows,
    detached: !isWindows,
    stdio: ['pipe', 'inherit', 'inherit'],
  });
  const exit = await new Promise<Exit | undefined>((resolve) => {
    child.on('error', ({ message }) => resolve({ code: null, text: `could not start: ${message}` }));
    child.on('exit', (code, name) =>
      resolve({ code, text: name ? `was ended by ${name}` : `exited with code ${code}` }),
    );
    for (const event of ['message', 'disconnect', 'SIGINT', 'SIGTERM', 'SIGHUP']) {
      process.on(event, () => resolve(undefined));
    }
    if (!process.connected) resolve(undefined);
  });
  if (child.pid !== undefined) await endAll(child.pid, order);
  if (!process.connected && folder !== undefined) rmSync(folder, { recursive: true, force: true });
  process.send!(exit ?? { code: null, text: 'was stopped' }, () => process.exit());
}

// The first message is the order, and the next one asks to stop.
process.once('message', (order: Order) => void keep(order));
