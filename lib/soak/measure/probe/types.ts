// The probe is the code that runs inside what is measured. Its files are CommonJS and use only Node's own modules, so
// that they load at once, under any loader, and change nothing about how the program's own modules load.

export interface ThreadReading {
  /** Without compiled code, which comes and goes as V8 optimizes. */
  heap: number;
  external: number;
  handles: number;
  /** The heap's share of the process's resident memory. */
  physical: number;
  /** Files that Node closed because they had become garbage, since the last reading. */
  collectedFiles: number;
}

/** A count is missing where the system does not tell. */
export interface ProcessReading {
  resident: number;
  descriptors?: number | undefined;
  threads?: number | undefined;
}

/** What a process's servers have done so far. */
export interface Traffic {
  /** HTTP requests, or connections if those are more, as for a WebSocket server. */
  requests: number;
  /** Finished responses, by status. */
  statuses: Record<string, number>;
}

export interface ProcessStatus extends Traffic {
  pid: number;
  nodeVersion: string;
  /** The nearest Node process above it. */
  parentPid: number | undefined;
  /** The real path of its main module. */
  script: string | undefined;
  isClusterWorker: boolean;
  /** Its cluster workers that do not listen yet. */
  startingWorkers: number;
  /** The TCP ports that it has listened on. */
  ports: number[];
  resident: number;
}

export interface WorkerInfo {
  threadId: number;
  parentId: number;
  /** Its file's path or URL. Empty for a worker that was given its source as text. */
  url: string;
}

/** What a worker's probe is told by the thread that starts it. */
export interface WorkerStart extends Omit<WorkerInfo, 'threadId'> {
  /** Of the probes' socket, for the worker's child processes. */
  address: string;
}

/** What can be asked of a process, directly or over the probe's socket. The main thread's id is 0. */
export interface ProcessProbe {
  status(): Promise<ProcessStatus>;
  workers(): Promise<WorkerInfo[]>;
  readProcess(): Promise<ProcessReading>;
  readThread(threadId: number): Promise<ThreadReading>;
  snapshot(threadId: number, path: string, isLast: boolean): Promise<void>;
}

/** One line of JSON on the probe's socket. */
export type Request = { id: number; method: keyof ProcessProbe; args: unknown[] } | { killAfterCloseMs: number };
export type Reply = { id: number; value?: unknown; error?: string };

/** Messages between a process's main thread and its workers. A request without a snapshot is for a reading. */
export type ToWorker = { id: number; snapshot?: { path: string; isLast: boolean } | undefined };
export type FromWorker = Reply | { started: WorkerInfo } | { ended: number };
