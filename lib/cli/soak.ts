import { type Command, InvalidArgumentError, Option } from 'commander';
import { messageOf, SepalError } from '../errors.js';
import type { Progress, SoakOptions, SoakReport } from '../soak/index.js';
import { EXIT_CODES } from '../soak/report/types.js';
import { type ScenarioName, SCENARIOS } from '../soak/load/scenarios/names.js';
import { bytesText, timeText, whole } from '../soak/report/text.js';
import { weightsOption } from './flags.js';

interface Flags extends SoakOptions {
  scenario?: ScenarioName[];
  duration?: number;
  hangTimeout?: number;
  maxGrowth?: number;
  maxBytesPerSession?: number;
  maxBytesPerStep?: number;
  maxBytesPerHour?: number;
  from?: string;
  json?: boolean;
}

/** A log that is not a terminal gets a progress line this often. */
const LOG_EVERY_MS = 10_000;

function quantity(units: Record<string, number>, expected: string, round = Math.ceil): (text: string) => number {
  return (text) => {
    const [, number, unit = ''] = /^(\d+(?:\.\d+)?(?:e\d+)?)\s*([a-z]*)$/.exec(text.trim().toLowerCase()) ?? [];
    if (number === undefined || !Object.hasOwn(units, unit)) throw new InvalidArgumentError(`Expected ${expected}.`);
    return round(Number(number) * units[unit]!);
  };
}

const exact = (value: number): number => value;
const BYTES = { '': 1, b: 1, kb: 2 ** 10, mb: 2 ** 20, gb: 2 ** 30 };
const count = quantity({ '': 1 }, 'a whole number', exact);
const time = quantity({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }, 'a time such as 90s, 20m or 8h');
const size = (round?: typeof exact): ((text: string) => number) => quantity(BYTES, 'a size such as 64 or 2MB', round);

function progressPrinter(): (progress: Progress) => void {
  let printedMs = 0;
  return ({ phase, done, elapsedMs, sessions, residentBytes, verdict }) => {
    const state = phase === 'blame' ? 'taking heap snapshots' : `${Math.floor(100 * done)}%, ${verdict} so far`;
    const line = `${timeText(elapsedMs)}: ${whole(sessions)} sessions, ${bytesText(residentBytes)} resident, ${state}`;
    if (process.stderr.isTTY) process.stderr.write(`\r${line}\x1b[K`);
    else if (elapsedMs >= printedMs + LOG_EVERY_MS) {
      printedMs = elapsedMs;
      console.error(line);
    }
  };
}

async function reportOf(flags: Flags): Promise<SoakReport> {
  const { judgeSamples, soak } = await import('../soak/index.js');
  const { scenario, duration, hangTimeout, maxGrowth, from, json: _, ...rest } = flags;
  const { maxBytesPerSession, maxBytesPerStep, maxBytesPerHour, ...options } = rest;
  const thresholds = {
    bytesPerSession: maxBytesPerSession,
    bytesPerStep: maxBytesPerStep,
    bytesPerHour: maxBytesPerHour,
  };
  if (from !== undefined) return judgeSamples(from, { thresholds, report: options.report });

  const stop = new AbortController();
  // Each listens once, so that the same signal again ends the process at once.
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => stop.abort());
  return soak({
    ...options,
    scenarios: scenario,
    durationMs: duration,
    hangTimeoutMs: hangTimeout,
    maxGrowthBytes: maxGrowth,
    thresholds,
    signal: stop.signal,
    onStart: ({ seed, folder }) => console.error(`Soaking with seed ${seed}. Samples go to ${folder}`),
    onProgress: progressPrinter(),
  });
}

function fail(error: unknown): never {
  console.error(
    `error: ${error instanceof SepalError ? error.message : ((error as Error)?.stack ?? messageOf(error))}`,
  );
  process.exit(EXIT_CODES.failed);
}

async function run(flags: Flags): Promise<void> {
  // What the user's modules print must not get into the result.
  const print = process.stdout.write.bind(process.stdout);
  process.stdout.write = process.stderr.write.bind(process.stderr);
  // Node would exit with 1, which here means a leak.
  process.on('uncaughtException', fail);
  const report = await reportOf(flags).catch((error: unknown) => {
    if (error instanceof SepalError && error.code === 'INVALID_ARGUMENT') throw error;
    return fail(error);
  });
  const { summarize } = await import('../soak/index.js');
  if (process.stderr.isTTY) process.stderr.write('\r\x1b[K');
  // A workload may have left a timer or a socket that would keep the process alive.
  print(`${flags.json ? JSON.stringify(report) : summarize(report)}\n`, () => process.exit(report.exitCode));
}

export function addSoak(program: Command): void {
  const collect = (names: string, earlier: string[] = []): string[] => [...earlier, ...names.split(/\s*,\s*/)];
  const from = new Option('--from <dir>', 'judge the samples that an earlier run left');
  const command = program
    .command('soak')
    .description('Put load on a handler, and say whether it leaks and where')
    .option('--handler <file>', "your handler module (default: Sepal's own)")
    .option('--processor <file>', 'your processor module')
    .option('--workload <file>', 'your module that drives one session and checks its replies')
    .option('--scenario <name>', `${SCENARIOS.join(', ')}; may be repeated (default: churn and long)`, collect)
    .option('--model <model>', "for the swarm scenario: a model as `serve` takes it (default: 'tiny')")
    .addOption(weightsOption('what safetensors are converted to, by default f32, where tokens are checked'))
    .option('--sessions <n>', 'end after this many sessions (default: 100000, or fewer if they are slow)', count)
    .option('--duration <time>', 'end after this long, such as 90s or 8h', time)
    .option('--chaos', 'inject aborts, faulty pushes, and killed and frozen threads')
    .option('--seed <n>', 'repeat the workload and the fault plan of an earlier run', count)
    .option('--concurrency <n>', 'sessions at once (default: 64)', count)
    .option('--rate <n>', 'sessions a second, at most', count)
    .option('--handlers <n>', 'handler threads (default: 2, or 3 with --chaos)', count)
    .option('--echo', 'check that the handler answers each step with its payload')
    .option('--hang-timeout <time>', 'a session that takes longer has hung (default: 30s)', time)
    .option('--max-growth <size>', 'stop once resident memory has grown this much (default: up to 4GB)', size())
    .option(
      '--max-bytes-per-session <size>',
      'the growth to allow; once one is given, only those given apply',
      size(exact),
    )
    .option('--max-bytes-per-step <size>', 'the same for each step', size(exact))
    .option('--max-bytes-per-hour <size>', 'the same for each hour', size(exact))
    .option('--report <dir>', 'write the samples, report.json and report.html there')
    .option('--snapshots <dir>', 'where heap snapshots go (default: a new temporary folder)')
    .option('--no-snapshots', 'take none, and so name no variable')
    .addOption(from)
    .option('--json', 'print the whole report as JSON')
    .addHelpText(
      'after',
      '\nExit 0: clean. 1: a leak or a wrong result. 2: bad usage. 3: too little data. 4: the run failed.',
    )
    .action(run);
  const names = command.options.map((option) => option.attributeName());
  from.conflicts(names.filter((name) => !/^(from|report|json|maxBytesPer.*)$/.test(name)));
}
