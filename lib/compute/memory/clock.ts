// The global is a getter, which is slower.
import { performance } from 'node:perf_hooks';

const OFFSET_MS = Number(process.hrtime.bigint()) / 1e6 - performance.now();

/** Milliseconds on a clock that all threads share. `performance.now()` alone may count from each thread's start. */
export const sharedNow = (): number => performance.now() + OFFSET_MS;
