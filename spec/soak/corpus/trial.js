import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const MAIN = fileURLToPath(import.meta.resolve('#lib/cli/main.js'));
const WATCHED = fileURLToPath(new URL('./watched.js', import.meta.url));

/** Runs Node to its end, and resolves to `{ code, stdout, stderr }`. The promise has the `child`. */
export function node(args, options = {}) {
  let child;
  const ended = new Promise((resolve) => {
    child = execFile(process.execPath, args.map(String), { maxBuffer: 2 ** 26, ...options }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? error?.signal ?? 0, stdout, stderr }),
    );
  });
  return Object.assign(ended, { child });
}

export const sepalSoak = (args, options) => node([MAIN, 'soak', ...args], options);

/** Soaks one entry of the corpus in a process of its own, and resolves to the report. */
export async function trial({ file, needs }, { sessions, seed, folder, chaos }) {
  const flags = ['--sessions', sessions, '--seed', seed, '--report', folder, '--snapshots', folder, '--json'];
  const { stdout, stderr } = await (needs === 'watch'
    ? node([WATCHED, file, sessions, folder])
    : sepalSoak(['--handler', fileURLToPath(file), ...flags, ...(chaos ? ['--chaos'] : [])]));
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout);
}

/** What is wrong with a report on an entry, if anything. Only leaks have `onHeap`. */
export function mistakeIn(report, { file, onHeap, variable }) {
  if (report.exitCode !== (onHeap === undefined ? 0 : 1)) return `the verdict is ${report.verdict}`;
  const missing = Object.entries(report.faults.counts).find(([, count]) => count === 0);
  if (missing && report.ended === 'finished') return `no ${missing[0]} was injected`;
  if (!onHeap) return undefined;
  const suspect = report.findings.find(({ suspects }) => suspects)?.suspects[0];
  if (suspect?.variable !== variable) return `it blames ${suspect?.variable}, not ${variable}`;
  return suspect.file === fileURLToPath(file) ? undefined : `it blames the file ${suspect.file}`;
}
