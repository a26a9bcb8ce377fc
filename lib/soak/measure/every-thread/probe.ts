// What the harness runs on each thread, through `Thread.probe`, and on the main thread directly.
import { setImmediate } from 'node:timers/promises';
import { getHeapCodeStatistics, getHeapSpaceStatistics, getHeapStatistics, writeHeapSnapshot } from 'node:v8';
import { collect } from '../../../threads/heap.js';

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

const SPIKE_BYTES = 64 * 1024;

let lastHeap = 0;
let collectedFiles = 0;
let listeners = 0;

function onWarning({ message }: Error): void {
  if (/^Closing file descriptor \d+ on garbage collection/.test(message)) collectedFiles++;
}

/** Counts the FileHandles that Node closes as garbage. Sampling forces collections, which would hide that leak. */
export function listen(): void {
  if (listeners++ === 0) process.on('warning', onWarning);
}

export function stopListening(): void {
  if (--listeners === 0) process.off('warning', onWarning);
}

async function measure(): Promise<Omit<ThreadReading, 'collectedFiles'>> {
  // A WeakRef keeps its target until the turn ends, and ports that are closing go in a later phase of the loop.
  await setImmediate();
  // On Node 24 a heap snapshot drops the code that ran at start-up. In mid-run, that fall would hide a small leak.
  collect({ dropCode: lastHeap === 0 });
  const heap = getHeapStatistics();
  const spaces = getHeapSpaceStatistics().filter(({ space_name: name }) => name.startsWith('code_'));
  const codeSpace = spaces.reduce((sum, space) => sum + space.space_used_size, 0);
  const code = getHeapCodeStatistics();
  return {
    heap: heap.used_heap_size - Math.max(codeSpace, code.code_and_metadata_size) - code.bytecode_and_metadata_size,
    external: heap.external_memory,
    handles: process.getActiveResourcesInfo().length,
    physical: heap.total_physical_size,
  };
}

export async function read(): Promise<ThreadReading> {
  let best = await measure();
  // Now and then V8 counts most of a free 256 KB page as used. One such spike would hide a small leak for a whole run.
  if (best.heap > lastHeap + SPIKE_BYTES) {
    const again = await measure();
    if (again.heap < best.heap) best = again;
  }
  lastHeap = best.heap;
  const reading = { ...best, collectedFiles };
  collectedFiles = 0;
  return reading;
}

export function snapshot(path: string): void {
  writeHeapSnapshot(path);
}

/** Never returns. */
export function freeze(): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}
