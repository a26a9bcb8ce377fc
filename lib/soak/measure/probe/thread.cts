// Measures the thread that it runs on.
import type { ThreadReading } from './types.js';
import v8 = require('node:v8');
import vm = require('node:vm');
import saveScripts = require('../../heap/save-scripts.cjs');

const SPIKE_BYTES = 64 * 1024;

let gc: ((options?: object) => void) | undefined;
let lastHeap = 0;
let collectedFiles = 0;
let listeners = 0;

function onWarning({ message }: Error): void {
  if (/^Closing file descriptor \d+ on garbage collection/.test(message)) collectedFiles++;
}

/** Counts the FileHandles that Node closes as garbage. Sampling forces collections, which would hide that leak. */
function listen(): void {
  if (listeners++ === 0) process.on('warning', onWarning);
}

function stopListening(): void {
  if (--listeners === 0) process.off('warning', onWarning);
}

function collect(): void {
  if (!gc) {
    v8.setFlagsFromString('--expose-gc');
    gc = vm.runInNewContext('gc') as () => void;
    // On Node 24 a heap snapshot drops the code that ran at start-up. In mid-run, that fall would hide a small leak.
    gc({ type: 'major', execution: 'sync', flavor: 'last-resort' });
  }
  gc();
  gc(); // Buffers that the first collection found dead may stay in the statistics until a second.
}

function measure(): Omit<ThreadReading, 'collectedFiles'> {
  collect();
  const heap = v8.getHeapStatistics();
  const spaces = v8.getHeapSpaceStatistics().filter(({ space_name: name }) => name.startsWith('code_'));
  const codeSpace = spaces.reduce((sum, space) => sum + space.space_used_size, 0);
  const code = v8.getHeapCodeStatistics();
  return {
    heap: heap.used_heap_size - Math.max(codeSpace, code.code_and_metadata_size) - code.bytecode_and_metadata_size,
    external: heap.external_memory,
    handles: process.getActiveResourcesInfo().length,
    physical: heap.total_physical_size,
  };
}

/** After a full collection. */
function readNow(): ThreadReading {
  let best = measure();
  // Now and then V8 counts most of a free 256 KB page as used. One such spike would hide a small leak for a whole run.
  if (best.heap > lastHeap + SPIKE_BYTES) {
    const again = measure();
    if (again.heap < best.heap) best = again;
  }
  lastHeap = best.heap;
  const reading = { ...best, collectedFiles };
  collectedFiles = 0;
  return reading;
}

async function read(): Promise<ThreadReading> {
  // A WeakRef keeps its target until the turn ends, and ports that are closing go in a later phase of the loop.
  await new Promise((resolve) => setImmediate(resolve));
  return readNow();
}

/** The last snapshot of a thread comes with the thread's scripts, for their source maps. */
function snapshot(path: string, isLast: boolean): void {
  v8.writeHeapSnapshot(path);
  try {
    if (isLast) saveScripts(path);
  } catch {
    // Blame then reads the files on disk.
  }
}

export = { listen, stopListening, read, readNow, snapshot };
