/** Within one format, fields are only added. Reports and sample files of every earlier format must still open. */
export const REPORT_FORMAT = 1;

export const EXIT_CODES = { clean: 0, leak: 1, wrong: 1, regression: 1, inconclusive: 3, failed: 4 } as const;

export type Verdict = keyof typeof EXIT_CODES;

/** The most samples that a report holds, however long the run. */
export const MAX_SAMPLES = 400;

/** Bytes, or things, for each unit of the whole run's work. A rate is null where there was no such work. */
export interface Rates {
  perSession: number | null;
  perStep: number | null;
  perHour: number | null;
}

/** Growth above any one of these is a leak. */
export interface Thresholds {
  bytesPerSession?: number | undefined;
  bytesPerStep?: number | undefined;
  bytesPerHour?: number | undefined;
}

/** Growth that a load is known to cause and that is no leak. It is added to the judge's own floor for the series. */
export interface Allowance {
  /** A kind of owner, such as `handler` for `handler 0` and `handler 1`. Each of them gets the whole amount. */
  kind: string;
  metric: string;
  /** In the series' unit. */
  amount: number;
  /** So much more for each thread, of any kind, that was replaced in the judged part of the run. */
  perRestart?: number;
}

export type WorkUnit = 'session' | 'request';

export interface RunInfo {
  mode: 'soak' | 'watch';
  /** ISO 8601. */
  startedAt: string;
  sepalVersion: string;
  nodeVersion: string;
  /** Null for `watch`, which makes no load. */
  seed: number | null;
  scenarios: string[];
  chaos: boolean;
  /** What the report calls a session. Fields such as `perSession` keep their names. Missing means `session`. */
  unit?: WorkUnit | undefined;
  /** The program's command line, and its load: each request's method and URL, or a command. */
  command?: string[] | undefined;
  requests?: string[] | undefined;
  load?: string | undefined;
  /** The caps on the load. A rate is missing if there was none. */
  concurrency?: number | undefined;
  rate?: number | undefined;
  handler?: string | undefined;
  processor?: string | undefined;
  workload?: string | undefined;
  thresholds: Thresholds;
  allowances: Allowance[];
}

/** Every array has one entry for each sample. Throughput and latency are of the time since the sample before. */
export interface Timeline {
  atMs: number[];
  sessions: number[];
  steps: number[];
  sessionsPerSecond: (number | null)[];
  stepsPerSecond: (number | null)[];
  /** Of whole sessions. */
  latencyP50Ms: (number | null)[];
  latencyP99Ms: (number | null)[];
  /** The time spent on samples so far. Where it is missing, the throughput above leaves that time out. */
  pausedMs?: (number | null)[];
}

/** The growth of one series, in the second half of its longest stretch without a restart. */
export interface Trend {
  verdict: 'clean' | 'leak' | 'inconclusive';
  /** The fitted line runs between these two samples of the timeline. */
  from: { index: number; value: number };
  to: { index: number; value: number };
  slope: Rates;
  /** The slope's 95% confidence interval. */
  low: Rates;
  high: Rates;
  /** The smallest leak that would have shown here. */
  detectable: Rates;
}

export interface Series {
  /** A thread such as `main`, `handler 0` or `processor 0`; or `process`, or `process of` and a thread; or `pool`, for the gauges. */
  owner: string;
  /**
   * A thread has `heap` (without compiled code), `external` and `handles`. The process has `resident`, `native`
   * (resident memory outside every heap and buffer), `descriptors` and `threads`. The pool has its gauges' names.
   */
  metric: string;
  unit: 'bytes' | 'count';
  /** One for each sample of the timeline. Null where it could not be measured. */
  values: (number | null)[];
  /** The first sample after each restart of its thread. A line should not join them to the sample before. */
  restarts: number[];
  /** Null if it is not judged, or has too few samples. */
  trend: Trend | null;
}

export type FaultKind =
  | 'abort'
  | 'dropped-push'
  | 'doubled-push'
  | 'late-push'
  | 'reattached'
  | 'killed-handler'
  | 'reloaded-handler'
  | 'frozen-handler'
  | 'killed-processor'
  | 'cut-connection'
  | 'killed-node'
  | 'joined-node'
  | 'moved-node';

export interface Faults {
  /** Every kind that the run could inject. Empty without chaos. */
  counts: { [Kind in FaultKind]?: number };
  /** Kills, freezes and cuts. The other kinds come by the thousand, and are only counted. */
  marks: { atMs: number; kind: FaultKind }[];
}

/**
 * What may hold a leak. Names in it come from the user's heap: they are text, never markup.
 * - A property is given as the variable that holds its object, and `path` has the rest. On a package's object or a
 *   global, the line is the first that sets it or adds to it.
 * - A function's local has no name in a snapshot, so its name is inferred from the source.
 * - For timers, ports and Node's own lists, it is the user's callback if they lead to one. Otherwise there is only the
 *   path, as for `performance.mark`.
 * - Objects with several holders get one path, and a leak under a twentieth of the largest is not shown.
 * - An array of numbers grows in jumps. Between two, the user's largest is named as a guess.
 * - In a script over 24 MB, the line may be missing.
 */
export interface Suspect {
  kind: string;
  count: number;
  bytes: number;
  /** From a root to the object. */
  path: string[];
  /** These three are the nearest that the user's own code comes, as it was written. */
  variable?: string;
  file?: string;
  line?: number;
  /** The dependency that holds the objects, and where. */
  package?: { name: string; version?: string | undefined; variable?: string; file?: string; line?: number };
  /** Where `bytes` is 0 because an array's spare room hides its growth: the most that it can have grown. */
  spareBytes?: number;
  /** The work and time between the two snapshots, and the growth of all that they show. */
  between?: { sessions: number; ms: number; bytes: number };
  /** How much of its thread's growth in heap and buffers it explains, from 0 to 1. Under 0.1 it is only a lead. */
  share?: number;
}

/** The verdict that each kind of finding leads to. */
export const FINDING_VERDICTS = {
  leak: 'leak',
  'out-of-memory': 'leak',
  'still-held': 'leak',
  'unclosed-file': 'leak',
  'doubled-step': 'wrong',
  'lost-step': 'wrong',
  'misrouted-push': 'wrong',
  'wrong-reply': 'wrong',
  hang: 'wrong',
  zombie: 'wrong',
  'thread-died': 'wrong',
  regression: 'regression',
  'program-ended': 'failed',
  'sessions-failed': 'failed',
  'run-failed': 'failed',
  'too-little-data': 'inconclusive',
  decay: 'clean',
  note: 'clean',
} as const satisfies Record<string, Verdict>;

export type FindingKind = keyof typeof FINDING_VERDICTS;

export interface Finding {
  kind: FindingKind;
  /** Plain text, about the first time that it happened. */
  message: string;
  count: number;
  /** The series, or the thread, that it is about. */
  owner?: string | undefined;
  metric?: string | undefined;
  /** The end of what the program had printed. */
  output?: string | undefined;
  /** Best first. */
  suspects?: Suspect[] | undefined;
}

export interface SoakReport {
  format: typeof REPORT_FORMAT;
  verdict: Verdict;
  exitCode: (typeof EXIT_CODES)[Verdict];
  /** The verdict in one sentence. */
  headline: string;
  run: RunInfo;
  /** `unfinished` is a run that is still going, or was killed. */
  ended: 'finished' | 'stopped-early' | 'interrupted' | 'unfinished';
  totals: {
    durationMs: number;
    sessions: number;
    steps: number;
    failedSessions: number;
    /** Sessions for each second of `durationMs`. It and the next two are missing in the oldest reports. */
    sessionsPerSecond?: number;
    /** The part of `durationMs` that was spent on samples. */
    pausedMs?: number;
    /** Of whole sessions that succeeded. Null if the harness did not time them. */
    latencyMs?: { p50: number; p90: number; p99: number; max: number } | null;
    /** Sessions by the code of their end, and pushes by outcome. */
    ends: Record<string, number>;
    pushes: Record<string, number>;
  };
  /** The most serious first. */
  findings: Finding[];
  /** The smallest leak of heap or buffers, in bytes, that this run could have seen. Null with too few samples. */
  detectable: Rates | null;
  /** Every gauge, after the last session. Null if the run did not get that far, and for `watch`. */
  held: Record<string, number> | null;
  faults: Faults;
  timeline: Timeline;
  series: Series[];
  /** Heap snapshots, for DevTools. They may hold secrets. */
  snapshots: string[];
}
