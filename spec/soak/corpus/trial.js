import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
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

/** A port that was free a moment ago. */
export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

async function soakServer({ file, server, needs }, flags) {
  const path = (name) => fileURLToPath(new URL(`./servers/${name}.js`, import.meta.url));
  const port = await freePort();
  // At the default share of disconnects, a Map entry for each is 2 bytes a request, which 100,000 are too few to show.
  const disconnects = needs === 'aborts' ? 0.3 : 0.05;
  const load =
    server === 'ws'
      ? ['--url', `ws://127.0.0.1:${port}`, '--workload', path('ws-workload')]
      : ['--url', `POST http://127.0.0.1:${port}/items/{id} {"id":"{id}"}`, '--disconnects', disconnects];
  const env = { ...process.env, PORT: port, CORPUS_MODULE: file, DISCONNECTS: disconnects };
  return sepalSoak([...flags, ...load, '--', process.execPath, path(server)], { env });
}

/** Soaks one entry of the corpus in a process of its own, and resolves to the report. */
export async function trial(entry, { sessions, seed, folder, chaos }) {
  const { file, needs, server } = entry;
  const flags = ['--sessions', sessions, '--seed', seed, '--report', folder, '--snapshots', folder, '--json'];
  let running;
  if (server) running = soakServer(entry, flags);
  else if (needs === 'watch') running = node([WATCHED, file, sessions, folder]);
  else running = sepalSoak(['--handler', fileURLToPath(file), ...flags, ...(chaos ? ['--chaos'] : [])]);
  const { stdout, stderr } = await running;
  if (!stdout) throw new Error(stderr);
  return JSON.parse(stdout);
}

/** What is wrong with a report on an entry, if anything. Only leaks have `onHeap`. */
export function mistakeIn(report, { file, onHeap, variable, owner }) {
  if (report.exitCode !== (onHeap === undefined ? 0 : 1)) return `the verdict is ${report.verdict}`;
  const missing = Object.entries(report.faults.counts).find(([, count]) => count === 0);
  if (missing && report.ended === 'finished') return `no ${missing[0]} was injected`;
  if (!onHeap) return undefined;
  const finding = report.findings.find(({ suspects }) => suspects);
  const suspect = finding?.suspects[0];
  if (owner && !owner.test(finding?.owner)) return `it names the thread ${finding?.owner}`;
  if (suspect?.variable !== variable) return `it blames ${suspect?.variable}, not ${variable}`;
  return suspect.file === fileURLToPath(file) ? undefined : `it blames the file ${suspect.file}`;
}
