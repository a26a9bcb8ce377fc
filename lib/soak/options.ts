import { randomInt } from 'node:crypto';
import { statSync } from 'node:fs';
import { totalmem } from 'node:os';
import { checkSignal } from '../async.js';
import { invalid, SepalError } from '../errors.js';
import { MB, resolveLimits } from '../limits.js';
import { moduleName, moduleUrl } from '../threads/module.js';
import type { WeightType } from '../weight-types.js';
import type { Thresholds, Verdict, WorkUnit } from './report/types.js';
import { HAS_SWARM, type ScenarioName, SCENARIOS } from './load/scenarios/names.js';
import { type HttpRequest, isHttp, parseRequests, type RequestOptions } from './load/program/requests.js';
import { DEFAULT_THRESHOLDS } from './judge/verdict.js';

export interface Progress {
  phase: 'load' | 'blame';
  /** From 0 to 1. */
  done: number;
  elapsedMs: number;
  sessions: number;
  residentBytes: number;
  /** As of the last sample. */
  verdict: Verdict;
}

/** What `soak` and `watch` share. */
export interface ReportOptions {
  /** The growth to allow. Once one is given, only those apply, and a clean run must have been able to see that much. */
  thresholds?: Thresholds | undefined;
  /** A folder for the samples, the report and its page; or the page's own name, ending in `.html`. */
  report?: string | undefined;
  /** A folder for heap snapshots, or false to take none. By default, a new temporary one. */
  snapshots?: string | false | undefined;
}

interface SoakLimits {
  /** Infinity where it is not given. */
  sessions: number;
  durationMs: number;
  seed: number;
  concurrency: number;
  /** Sessions a second. */
  rate: number;
  handlers: number;
  hangTimeoutMs: number;
  startTimeoutMs: number;
  /** Resident memory above what the run began with. Past it, the run stops. */
  maxGrowthBytes: number;
}

/** For a soak of a program. */
interface ProgramOptions extends RequestOptions {
  /** The program and its arguments, such as `['node', 'server.js']`. */
  command?: readonly string[] | undefined;
  /** Statuses from 400 up that are no failure. */
  okStatuses?: readonly number[] | undefined;
  /** The share of requests that disconnect early, each on a connection of its own: 0.05 by default. */
  disconnects?: number | undefined;
  /**
   * A shell command that makes the load. The run lasts as long as it does, and has failed if it exits with an error.
   * After a leak it runs again, between two snapshots.
   */
  load?: string | undefined;
  /** Gets what the load command prints, and with `showOutput` what the program prints. */
  onOutput?: ((text: string) => void) | undefined;
  showOutput?: boolean | undefined;
  /** Called often until the program answers. */
  onWaiting?: ((wait: { elapsedMs: number; waitingFor: string }) => void) | undefined;
}

/**
 * `sepal soak --help` gives each number's meaning and default. A request counts as a session. With neither `sessions`
 * nor `durationMs`, a run ends after 100,000 sessions and 10 s, or 20,000 and 30 s, or 8 minutes. `seed` fixes what
 * each session does and the fault plan, but not how threads interleave.
 */
export interface SoakOptions
  extends ReportOptions, ProgramOptions, Partial<Record<keyof SoakLimits, number | undefined>> {
  /** An earlier run's report, to compare with. */
  baseline?: string | undefined;
  handler?: string | URL | undefined;
  processor?: string | URL | undefined;
  /** A module whose default export is a `Workload`. For a pool, its `setup` may return any options of the pool. */
  workload?: string | URL | undefined;
  scenarios?: readonly ScenarioName[] | undefined;
  /** For the swarm scenario, which `sepal-pool` lacks: 'tiny' by default, and safetensors in 'f32'. */
  model?: string | undefined;
  weights?: WeightType | undefined;
  /**
   * Faults come one at a time, so a short `durationMs` may end before every kind has had its turn; `sessions` waits for
   * them. Only a movable handler is reloaded, and a workload's own pushes are left alone.
   */
  chaos?: boolean | undefined;
  /** The handler answers each step with its payload, and the harness checks that. */
  echo?: boolean | undefined;
  /** Ends the run with the verdict so far. */
  signal?: AbortSignal | undefined;
  onStart?: ((run: { seed: number; folder: string }) => void) | undefined;
  onProgress?: ((progress: Progress) => void) | undefined;
}

export interface Settings extends Omit<SoakOptions, keyof SoakLimits>, SoakLimits {
  /** URLs. */
  handler: string | undefined;
  processor: string | undefined;
  workload: string | undefined;
  /** Empty with a workload or a program. */
  scenarios: readonly ScenarioName[];
  thresholds: Thresholds;
  /** The user has set `concurrency` or `rate`, so nothing may exceed them. */
  capped: boolean;
  unit: WorkUnit;
  requests: readonly HttpRequest[];
  okStatuses: readonly number[];
  disconnects: number;
}

export const REPORT_OPTIONS = ['thresholds', 'report', 'snapshots'];
const POOL_OPTIONS = ['handler', 'processor', 'scenarios', 'model', 'weights', 'chaos', 'echo', 'handlers'] as const;
/** Those that shape the harness's own requests. */
const HTTP_OPTIONS = ['method', 'headers', 'body', 'disconnects'] as const;
const PROGRAM_OPTIONS = [...HTTP_OPTIONS, 'urls', 'okStatuses', 'load', 'showOutput', 'startTimeoutMs'] as const;
const OTHERS = ['command', 'workload', 'baseline', 'signal', 'onStart', 'onProgress', 'onOutput', 'onWaiting'];
const DEFAULT_DISCONNECTS = 0.05;

const either = (a: string, b: string): SepalError => new SepalError('INVALID_ARGUMENT', `Give ${a} or ${b}, not both`);

/** Returns the thresholds: those given, or the defaults if none is. */
export function checkReportOptions({ thresholds = {}, report, snapshots }: ReportOptions): Thresholds {
  for (const [name, folder] of Object.entries({ report, snapshots: snapshots === false ? undefined : snapshots })) {
    if (folder !== undefined && (typeof folder !== 'string' || folder === '')) throw invalid(name, 'a folder', folder);
  }
  const given = Object.entries(thresholds).filter(([, value]) => value !== undefined) as [string, number][];
  for (const [name, value] of given) {
    const known = Object.keys(DEFAULT_THRESHOLDS);
    if (!known.includes(name)) throw invalid('A threshold', `one of ${known.join(', ')}`, name);
    if (!Number.isFinite(value) || value <= 0) throw invalid(name, 'a number above 0', value);
  }
  return given.length > 0 ? Object.fromEntries(given) : DEFAULT_THRESHOLDS;
}

function existingModule(option: string, module: unknown): string | undefined {
  if (module === undefined) return undefined;
  const url = moduleUrl(option, module);
  if (url.startsWith('file:') && !statSync(moduleName(url), { throwIfNoEntry: false })?.isFile()) {
    throw new SepalError('INVALID_ARGUMENT', `The ${option} ${moduleName(url)} is not a file`);
  }
  return url;
}

function refuse(options: SoakOptions, names: readonly (keyof SoakOptions)[], why: string): void {
  const given = names.find((name) => options[name] !== undefined && options[name] !== false);
  if (given) throw new SepalError('INVALID_ARGUMENT', `The option ${given} ${why}`);
}

function programSettings(options: SoakOptions): Pick<Settings, 'unit' | 'requests' | 'okStatuses' | 'disconnects'> {
  const { command, workload, load, okStatuses = [], disconnects = DEFAULT_DISCONNECTS } = options;
  if (command === undefined) {
    refuse(options, PROGRAM_OPTIONS, 'needs the command that starts the program, as in `-- node server.js`');
    return { unit: 'session', requests: [], okStatuses, disconnects };
  }
  if (!Array.isArray(command) || !command[0] || command.some((word) => typeof word !== 'string')) {
    throw invalid('command', 'a list of a program and its arguments', command);
  }
  refuse(options, POOL_OPTIONS, "is for Sepal's pool, not for a program");
  if (load !== undefined && (typeof load !== 'string' || !load.trim())) throw invalid('load', 'a shell command', load);
  if (load !== undefined && workload !== undefined) throw either('a workload', 'a load command');
  if (load !== undefined) refuse(options, ['concurrency', 'rate'], 'is for the load command to set');
  const requests = parseRequests(options);
  if ((load ?? workload) !== undefined) {
    refuse(options, HTTP_OPTIONS, 'is for the workload or the load command to set');
  } else if (requests.length === 0 || !requests.every(isHttp)) {
    throw new SepalError('INVALID_ARGUMENT', 'A program needs load: give an HTTP URL, a workload or a load command');
  }
  if (
    !Array.isArray(okStatuses) ||
    !okStatuses.every((status) => Number.isInteger(status) && status >= 100 && status < 1000)
  ) {
    throw invalid('okStatuses', 'a list of HTTP statuses', okStatuses);
  }
  if (typeof disconnects !== 'number' || !(disconnects >= 0 && disconnects <= 0.9)) {
    throw invalid('disconnects', 'a share from 0 to 0.9', disconnects);
  }
  return { unit: workload === undefined ? 'request' : 'session', requests, okStatuses, disconnects };
}

export function settingsOf(options: SoakOptions): Settings {
  if (typeof options !== 'object' || options === null) throw invalid("The soak's options", 'an object', options);
  // Sepal's own handler never waits, so it takes many sessions to fill the pool's batches and keep its threads busy.
  const soaksItself = [options.command, options.workload, options.handler, options.processor, options.scenarios].every(
    (given) => given === undefined,
  );
  const defaults: SoakLimits = {
    sessions: Infinity,
    durationMs: Infinity,
    seed: randomInt(1_000_000),
    concurrency: soaksItself ? 512 : 64,
    rate: Infinity,
    handlers: options.chaos ? 3 : 2,
    hangTimeoutMs: 30_000,
    startTimeoutMs: 300_000,
    maxGrowthBytes: Math.round(Math.min(4096 * MB, (process.constrainedMemory() || Infinity) / 2, totalmem() / 2)),
  };
  const ranges = { seed: [0, 2 ** 32 - 1], concurrency: [1, 65_536], handlers: [1, 128] } as const;
  const others = [...OTHERS, ...REPORT_OPTIONS, ...POOL_OPTIONS, ...PROGRAM_OPTIONS];
  const limits = resolveLimits(
    options,
    defaults,
    others.filter((name) => !(name in defaults)),
    ranges,
  );
  const program = programSettings(options);
  if (limits.sessions < Infinity && limits.durationMs < Infinity) throw either('a number of sessions', 'a duration');
  if (options.workload !== undefined && options.scenarios) throw either('a workload', 'scenarios');
  if (options.workload !== undefined && options.echo) throw either('a workload, which checks its own replies,', 'echo');
  checkSignal(options.signal);

  const { scenarios = ['churn', 'long'] } = options;
  if (!Array.isArray(scenarios) || scenarios.length === 0) throw invalid('scenarios', 'a list of names', scenarios);
  const { handler, processor, echo, model, weights } = options;
  if (!HAS_SWARM && (scenarios.includes('swarm') || (model ?? weights) !== undefined)) {
    const message = 'The swarm scenario and its model are not in sepal-pool. They need the whole package, sepal';
    throw new SepalError('INVALID_ARGUMENT', message);
  }
  for (const name of scenarios as ScenarioName[]) {
    if (!SCENARIOS.includes(name)) throw invalid('A scenario', `one of ${SCENARIOS.join(', ')}`, name);
  }
  if (scenarios.includes('swarm') && (new Set(scenarios).size > 1 || handler || processor || echo)) {
    throw new SepalError('INVALID_ARGUMENT', 'The swarm scenario runs alone, with its own handler and processor');
  }
  if (!scenarios.includes('swarm') && (model ?? weights) !== undefined) {
    throw new SepalError('INVALID_ARGUMENT', 'A model and its weights are only for the swarm scenario');
  }
  return {
    ...options,
    ...limits,
    ...program,
    handler: existingModule('handler', options.handler),
    processor: existingModule('processor', options.processor),
    workload: existingModule('workload', options.workload),
    scenarios: (options.workload ?? options.command) === undefined ? [...new Set<ScenarioName>(scenarios)] : [],
    thresholds: checkReportOptions(options),
    capped: (options.concurrency ?? options.rate) !== undefined,
  };
}
