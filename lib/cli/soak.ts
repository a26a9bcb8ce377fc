import { readFileSync } from 'node:fs';
import { isUtf8 } from 'node:buffer';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { messageOf, SepalError } from '../errors.js';
import { PACKAGE } from '../package-name.js';
import type { Progress, SoakOptions, SoakReport } from '../soak/index.js';
import { EXIT_CODES } from '../soak/report/types.js';
import { HAS_SWARM, type ScenarioName, SCENARIOS } from '../soak/load/scenarios/names.js';
import { bytesText, timeText, whole } from '../soak/report/text.js';
import { repeatable, repeatedLines, weightsOption } from './shared-flags.js';

interface Flags extends SoakOptions {
  scenario?: ScenarioName[];
  url?: string[];
  header?: Record<string, string>;
  okStatus?: number[];
  requests?: number;
  startTimeout?: number;
  maxBytesPerRequest?: number;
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
    const [, number, unit = ''] = /^(\d+(?:\.\d+)?(?:e\d+)?)\s*([a-z%]*)$/.exec(text.trim().toLowerCase()) ?? [];
    if (number === undefined || !Object.hasOwn(units, unit)) throw new InvalidArgumentError(`Expected ${expected}.`);
    return round(Number(number) * units[unit]!);
  };
}

const exact = (value: number): number => value;
const BYTES = { '': 1, b: 1, kb: 2 ** 10, mb: 2 ** 20, gb: 2 ** 30 };
const count = quantity({ '': 1 }, 'a whole number', exact);
const time = quantity({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }, 'a time such as 90s, 20m or 8h');
const size = (round?: typeof exact): ((text: string) => number) => quantity(BYTES, 'a size such as 64 or 2MB', round);

const share = quantity({ '': 1, '%': 0.01 }, 'a share such as 0.05 or 5%', exact);

function header(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^\s*([^:\s]+)\s*:(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError("Expected 'Name: value'.");
  const key = name.toLowerCase();
  // As HTTP joins the values of a repeated header.
  const before = Object.hasOwn(earlier, key) ? earlier[key] + (key === 'cookie' ? '; ' : ', ') : '';
  return { ...earlier, [key]: before + value!.trim() };
}

function body(text: string): string | Uint8Array {
  if (!text.startsWith('@')) return text;
  try {
    const bytes = readFileSync(text.slice(1));
    if (!isUtf8(bytes)) return bytes;
    // An editor ends a file with a line break, which in a form would become part of the last value.
    return new TextDecoder().decode(bytes).replace(/^([^\s=&]+=\S*)\s+$/, '$1');
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}.`);
  }
}

/** Returns a function that shows a line: in place on a terminal, and now and then in a log. */
function statusLine(): (elapsedMs: number, text: string) => void {
  let printedMs = performance.now();
  return (elapsedMs, text) => {
    const line = `${timeText(elapsedMs)}: ${text}`;
    if (process.stderr.isTTY)
      process.stderr.write(`\r${line.slice(0, (process.stderr.columns || Infinity) - 1)}\x1b[K`);
    else if (performance.now() >= printedMs + LOG_EVERY_MS) {
      printedMs = performance.now();
      console.error(line);
    }
  };
}

function progressText({ phase, done, sessions, residentBytes, verdict }: Progress, unit: string): string {
  const percent = done > 0 ? `${Math.floor(100 * done)}%, ` : '';
  const state = phase === 'blame' ? 'taking heap snapshots' : `${percent}${verdict} so far`;
  return `${whole(sessions)} ${unit}, ${bytesText(residentBytes)} resident, ${state}`;
}

async function reportOf(command: string[], flags: Flags): Promise<SoakReport> {
  const { judgeSamples, soak } = await import('../soak/index.js');
  const { scenario, duration, hangTimeout, startTimeout, maxGrowth, from, json: _, ...others } = flags;
  const { url, header: headers, okStatus, requests, ...rest } = others;
  const { maxBytesPerRequest, maxBytesPerSession, maxBytesPerStep, maxBytesPerHour, ...options } = rest;
  const thresholds = {
    bytesPerSession: maxBytesPerRequest ?? maxBytesPerSession,
    bytesPerStep: maxBytesPerStep,
    bytesPerHour: maxBytesPerHour,
  };
  if (from !== undefined) {
    if (command.length > 0) throw new SepalError('INVALID_ARGUMENT', 'Give --from or a command, not both');
    return judgeSamples(from, { thresholds, report: options.report, baseline: options.baseline });
  }

  const stop = new AbortController();
  // Each listens once, so that the same signal again ends the process at once.
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => stop.abort());
  const show = statusLine();
  const unit = command.length > 0 && options.workload === undefined ? 'requests' : 'sessions';
  return soak({
    ...options,
    command: command.length > 0 ? command : undefined,
    urls: url,
    headers,
    okStatuses: okStatus,
    scenarios: scenario,
    sessions: requests ?? options.sessions,
    durationMs: duration,
    hangTimeoutMs: hangTimeout,
    startTimeoutMs: startTimeout,
    maxGrowthBytes: maxGrowth,
    thresholds,
    signal: stop.signal,
    onStart: ({ seed, folder }) => console.error(`Soaking with seed ${seed}. Samples go to ${folder}`),
    onWaiting: ({ elapsedMs, waitingFor }) => show(elapsedMs, `waiting for ${waitingFor}`),
    onProgress: (progress) => show(progress.elapsedMs, progressText(progress, unit)),
    onOutput: (text) => process.stderr.write(text),
  });
}

function fail(error: unknown): never {
  console.error(
    `error: ${error instanceof SepalError ? error.message : ((error as Error)?.stack ?? messageOf(error))}`,
  );
  process.exit(EXIT_CODES.failed);
}

async function run(command: string[], flags: Flags): Promise<void> {
  // What the user's modules print must not get into the result.
  const print = process.stdout.write.bind(process.stdout);
  process.stdout.write = process.stderr.write.bind(process.stderr);
  // Node would exit with 1, which here means a leak.
  process.on('uncaughtException', fail);
  const report = await reportOf(command, flags).catch((error: unknown) => {
    if (error instanceof SepalError && error.code === 'INVALID_ARGUMENT') throw error;
    return fail(error);
  });
  const { summarize } = await import('../soak/index.js');
  if (process.stderr.isTTY) process.stderr.write('\r\x1b[K');
  const { pageOf } = await import('../soak/report/store.js');
  const place = flags.report === undefined ? '' : `Report: ${pageOf(flags.report)}\n`;
  if (flags.json) process.stderr.write(place);
  const text = flags.json ? `${JSON.stringify(report)}\n` : `${summarize(report)}\n${place}`;
  // A workload may have left a timer or a socket that would keep the process alive.
  print(text, () => process.exit(report.exitCode));
}

export function addSoak(program: Command): void {
  const collect = (names: string, earlier: string[] = []): string[] => [...earlier, ...names.split(/\s*,\s*/)];
  const statuses = (text: string, earlier: number[] = []): number[] => [...earlier, ...text.split(',').map(count)];
  const from = new Option('--from <report>', 'judge the samples that an earlier run left');
  const model = new Option('--model <model>', "for the swarm scenario: a model as `serve` takes it (default: 'tiny')");
  const weights = weightsOption('what safetensors are converted to, by default f32, where tokens are checked');
  const command = program
    .command('soak')
    .description('Put load on a Node server or a handler, and say whether it leaks and where')
    .usage('[options] [-- command...]')
    .argument('[command...]', 'what starts your server, such as `node server.js` or `npm start`')
    .optionsGroup('Load for a server:')
    .option(
      '--url <url>',
      "URL, 'METHOD URL' or 'METHOD URL BODY'; may be repeated; {id} is new each time",
      repeatedLines,
    )
    .option('--method <name>', 'for URLs that name none (default: GET, or POST with --body)')
    .option('--header <header>', "'Name: value', for every request; may be repeated", repeatable(/\n/, header))
    .option('--body <text>', 'for requests that have none; @FILE reads it from a file', body)
    .option('--ok-status <n>', 'a status from 400 up that is no failure; may be repeated', statuses)
    .option('--disconnects <share>', 'of requests that leave before their answer (default: 5%)', share)
    .option('--workload <file>', 'your module that drives one session, on a server or a handler')
    .option('--load <command>', 'a shell command that makes the load, such as k6 or autocannon')
    .option('--start-timeout <time>', 'how long the server has to answer at first (default: 5m)', time)
    .option('--show-output', 'pass what the server prints to standard error')
    .optionsGroup("Load for Sepal's pool:")
    .option('--handler <file>', "your handler module (default: Sepal's own)")
    .option('--processor <file>', 'your processor module')
    .option('--scenario <name>', `${SCENARIOS.join(', ')}; may be repeated (default: churn and long)`, collect)
    .addOption(model.hideHelp(!HAS_SWARM))
    .addOption(weights.hideHelp(!HAS_SWARM))
    .option('--chaos', 'inject aborts, faulty pushes, and killed, frozen and reloaded threads')
    .option('--handlers <n>', 'handler threads (default: 2, or 3 with --chaos)', count)
    .option('--echo', 'check that the handler answers each step with its payload')
    .optionsGroup('The run:')
    .option('--requests <n>', 'end after this many (default: 100000, or fewer if they are slow)', count)
    .addOption(new Option('--sessions <n>', 'the same, for sessions').argParser(count).conflicts('requests'))
    .option('--duration <time>', 'end after this long, such as 90s or 8h', time)
    .option('--seed <n>', 'repeat the load and the fault plan of an earlier run', count)
    .option(
      '--concurrency <n>',
      'requests or sessions at once (default: 64; 512 for the default handler and scenarios)',
      count,
    )
    .option('--rate <n>', 'requests or sessions a second, at most', count)
    .option('--hang-timeout <time>', 'one that takes longer has hung (default: 30s)', time)
    .option('--max-growth <size>', 'stop once resident memory has grown this much (default: up to 4GB)', size())
    .optionsGroup('The verdict:')
    .option('--max-bytes-per-request <size>', 'the growth to allow; once one is given, only those apply', size(exact))
    .addOption(
      new Option('--max-bytes-per-session <size>', 'the same for each session')
        .argParser(size(exact))
        .conflicts('maxBytesPerRequest'),
    )
    .option('--max-bytes-per-step <size>', 'the same for each step', size(exact))
    .option('--max-bytes-per-hour <size>', 'the same for each hour', size(exact))
    .option('--baseline <report>', 'fail if this run is slower or larger than that one, beyond the noise')
    .option('--report <path>', 'a folder for the samples, report.json and report.html; or NAME.html alone')
    .option('--snapshots <dir>', 'where heap snapshots go (default: a new temporary folder)')
    .option('--no-snapshots', 'take none, and so name no variable')
    .addOption(from)
    .option('--json', 'print the whole report as JSON')
    .addHelpText(
      'after',
      `
Example: ${PACKAGE} soak --url 'http://127.0.0.1:3000/items/{id}' -- node server.js

Exit 0: clean. 1: a leak, a wrong result or a regression. 2: bad usage. 3: too little data. 4: the run failed.`,
    )
    .action(run);
  const names = command.options.map((option) => option.attributeName());
  from.conflicts(names.filter((name) => !/^(from|report|baseline|json|maxBytesPer.*)$/.test(name)));
}
