import { mkdtempSync, writeSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../errors.js';
import { ProbeServer } from './measure/probe-server.js';
import children from './measure/probe/children.cjs';
import { checkReportOptions } from './options.js';
import { pageOf } from './report/store.js';
import { summarize } from './report/summary.js';
import { ownProgram } from './measure/own-program.js';
import { Watch } from './watcher.js';

/** Samples come about a second apart at first, for a quick verdict, and then ever more seldom, up to a minute apart. */
const gapMs = (elapsedMs: number): number => Math.min(60_000, Math.max(800, elapsedMs / 40)) * (0.5 + Math.random());

/** Synchronous, because the process may be exiting. */
function say(text: string): void {
  try {
    writeSync(2, `${text}\n`);
  } catch {
    // Nobody reads the program's standard error any more.
  }
}

/** Watches this process and its children until it ends, and then prints the verdict. Its exit code stays its own. */
export async function watchProgram(): Promise<void> {
  const { SEPAL_WATCH_REPORT, SEPAL_WATCH_SNAPSHOTS } = process.env;
  const report = SEPAL_WATCH_REPORT || mkdtempSync(join(tmpdir(), 'sepal-watch-'));
  const page = pageOf(report);
  const options = {
    report,
    snapshots: SEPAL_WATCH_SNAPSHOTS === 'off' ? (false as const) : SEPAL_WATCH_SNAPSHOTS || undefined,
  };
  const server = new ProbeServer();
  process.on('exit', () => server.close());
  await server.listen();
  children.probeChildren(server.address);
  process.env.SEPAL_PROBE = server.address; // Tells a child that inherits the flag not to start its own watch.
  const watch = new Watch({
    ...options,
    thresholds: checkReportOptions(options),
    unit: 'request',
    subject: (findings) => ownProgram(findings, () => server.probes()),
    gapMs,
    isUnattended: true,
  });
  say(`Sepal is watching this program. The report so far: ${page}`);

  let isPrinted = false;
  function print(): void {
    if (isPrinted) return;
    isPrinted = true;
    try {
      say(`${summarize(watch.stopNow())}\nReport: ${page}`);
    } catch (error) {
      say(`Sepal could not write its report: ${messageOf(error)}`);
    }
  }

  process.on('exit', print);
  for (const name of ['SIGINT', 'SIGTERM'] as const) {
    // First and once, so that the program's own listeners never see this one.
    process.prependOnceListener(name, () => {
      if (process.listenerCount(name) > 0) return; // The program decides whether and when it ends.
      const end = (): void => {
        print();
        server.close();
        process.kill(process.pid, name);
      };
      watch.stop().then(end, end);
    });
  }
}
