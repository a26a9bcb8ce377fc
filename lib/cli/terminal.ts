// Logs and progress go to standard error, so that standard output holds only results.
import type { DownloadProgress } from '../model/types.js';
import type { Logger } from '../swarm/log.js';
import type { LogLevel } from './flags.js';
import { printable } from './printable.js';

const BAR_WIDTH = 24;
const REDRAW_MS = 100;
/** Without a terminal, each report is a line of its own. */
const REPORT_MS = 5000;

export function showBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 10 ? 1 : 0)} ${['B', 'KB', 'MB', 'GB', 'TB'][power]}`;
}

/** JSON lines, or only their messages on a terminal. */
export async function createLogger(level: LogLevel): Promise<Logger> {
  const { pino } = await import('pino');
  const write = (line: string): void => {
    if (!process.stderr.isTTY) return void process.stderr.write(line);
    const { level: label, msg } = JSON.parse(line) as { level: string; msg: string };
    process.stderr.write(`${label}: ${printable(msg)}\n`);
  };
  const logger: Logger = pino({ level, base: null, formatters: { level: (label) => ({ level: label }) } }, { write });
  return logger;
}

export function progressBar(): (progress: DownloadProgress) => void {
  const { isTTY } = process.stderr;
  let shownAtMs = -Infinity;
  return ({ file, doneBytes, totalBytes, memoryBytes, notice }) => {
    if (notice) return console.error(`${isTTY ? '\r\x1b[K' : ''}${printable(notice)}`);
    const done = doneBytes >= totalBytes;
    // The small files come and go too fast to be worth a line.
    if (totalBytes < 4e6 || (!done && performance.now() - shownAtMs < (isTTY ? REDRAW_MS : REPORT_MS))) return;
    if (memoryBytes && shownAtMs === -Infinity && !done) {
      console.error(
        `Fetching ${showBytes(totalBytes)}. The weights needed here take ${showBytes(memoryBytes)} of memory.`,
      );
    }
    shownAtMs = done ? -Infinity : performance.now();
    const bar = '#'.repeat(Math.floor((BAR_WIDTH * Math.min(doneBytes, totalBytes)) / totalBytes)).padEnd(BAR_WIDTH);
    const line = `Downloading [${bar}] ${showBytes(doneBytes)} of ${showBytes(totalBytes)}  ${printable(file)}`;
    process.stderr.write(
      isTTY ? `\r${line.slice(0, process.stderr.columns - 1)}\x1b[K${done ? '\n' : ''}` : `${line}\n`,
    );
  };
}

/** Runs `work` with a signal that fires at the first SIGINT or SIGTERM. A second one ends the process as usual. */
export async function untilStopped(work: (signal: AbortSignal) => Promise<void>): Promise<void> {
  const stop = new AbortController();
  const release = (): void => void process.off('SIGINT', fire).off('SIGTERM', fire);
  const fire = (): void => {
    release();
    stop.abort();
  };
  process.on('SIGINT', fire).on('SIGTERM', fire);
  try {
    await work(stop.signal);
  } catch (error) {
    if (!stop.signal.aborted) throw error;
    process.exitCode = 130;
  } finally {
    release();
  }
}
