import { readFileSync } from 'node:fs';
import { GCProfiler } from 'node:v8';
import { heldBytes } from '../../threads/heap.js';

export interface Usage {
  readonly cpuMs: number | undefined;
  readonly peakBytes: number;
}

const threadCpuUsage = (process as { threadCpuUsage?: () => NodeJS.CpuUsage }).threadCpuUsage;

function threadCpuMs(): number | undefined {
  if (threadCpuUsage) {
    const { user, system } = threadCpuUsage();
    return (user + system) / 1000;
  }
  try {
    // On Node 20, only Linux can tell. The first figure is in nanoseconds.
    return parseInt(readFileSync('/proc/thread-self/schedstat', 'latin1')) / 1e6;
  } catch {
    return undefined;
  }
}

/** Starts measuring this thread, and returns the function that stops. Memory is at a peak just before a collection. */
export function startMeter(): () => Usage {
  const collections = new GCProfiler();
  collections.start();
  const startMs = threadCpuMs();
  const startBytes = heldBytes();
  return () => {
    let peak = Math.max(startBytes, heldBytes());
    const endMs = threadCpuMs();
    for (const { beforeGC } of collections.stop().statistics) {
      peak = Math.max(peak, beforeGC.heapStatistics.usedHeapSize + beforeGC.heapStatistics.externalMemory);
    }
    const cpuMs = startMs === undefined || endMs === undefined ? undefined : endMs - startMs;
    return { cpuMs, peakBytes: peak - startBytes };
  };
}
