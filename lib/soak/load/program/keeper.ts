// The process that starts a command and ends all of it. It outlives the soak, so it does that even if the soak is
// killed with SIGKILL.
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

/** What is left of a process group. On Linux it includes those that left the group, which still have the marker. */
function survivors(group: number, marker: string): number[] {
  if (process.platform !== 'linux') return signal(-group, 0) ? [-group] : [];
  return readdirSync('/proc')
    .map(Number)
    .filter((pid) => {
      try {
        const stat = readFileSync(`/proc/${pid}/stat`, 'latin1');
        const [state, , itsGroup] = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
        if (state === 'Z') return false;
        return Number(itsGroup) === group || readFileSync(`/proc/${pid}/environ`).includes(`${marker}\0`);
      } catch {
        return false; // It is no process, has ended, or is another user's.
      }
    });
}

async function endAll(group: number, { env, marker, graceMs }: Order): Promise<void> {
  if (process.platform === 'win32') {
    if (signal(group, 0)) execFileSync('taskkill', ['/pid', String(group), '/t', '/f'], { stdio: 'ignore' });
    return;
  }
  const left = (): number[] => survivors(group, `${marker}=${env[marker]}`);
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
