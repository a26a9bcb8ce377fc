import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { freePort, sepalSoak } from '../corpus/trial.js';

export const fixture = (name) => fileURLToPath(new URL(`./fixtures/${name}`, import.meta.url));

export const SERVER = [process.execPath, fixture('server.cjs')];

export const threadsOf = ({ series }) => series.filter(({ metric }) => metric === 'heap').map(({ owner }) => owner);

/**
 * Starts `sepal soak` on a free port, which takes the place of PORT in the flags. `ended` resolves to `{ code, stdout,
 * stderr }`, with `report` if the flags have --json.
 */
export async function startSoak(flags, command = SERVER, { env, cwd } = {}) {
  const port = await freePort();
  const filled = flags.map((flag) => String(flag).replaceAll('PORT', port));
  const running = sepalSoak([...filled, '--', ...command], { cwd, env: { ...process.env, PORT: port, ...env } });
  const ended = running.then((end) => ({ ...end, report: end.stdout.startsWith('{') && JSON.parse(end.stdout) }));
  return { child: running.child, ended };
}

export const soakProgram = async (...args) => (await startSoak(...args)).ended;

/** An ended process whose parent has gone may stay in the table, if nothing reaps it. */
export function isRunning(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'latin1'));
  } catch {
    return false;
  }
}
