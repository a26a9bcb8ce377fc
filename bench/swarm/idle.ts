// What a node with nothing to do costs, by the size of its swarm.
import { execFileSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { openCheckpoint } from 'sepal/model';
import type { Comparison } from '../compare.js';
import { tabulate } from '../model/figures.js';
import { cpuMs } from '../petals/usage.js';
import { LocalSwarm } from './nodes.js';

const SIZES = [3, 30];
/** Long enough for V8 to have compiled and collected what the start left. */
const SETTLE_MS = 30_000;
/** A node looks the swarm up once a minute, so a shorter time would count that for some and not for others. */
const SAMPLE_MS = 60_000;

/** What each process has sent and received on its open TCP connections, without the packets' headers. */
function tcpBytes(): Map<number, number> {
  const totals = new Map<number, number>();
  for (const line of execFileSync('ss', ['-tinpOH'], { encoding: 'utf8', maxBuffer: Infinity }).split('\n')) {
    const read = (pattern: RegExp): number => Number(pattern.exec(line)?.[1] ?? 0);
    const pid = read(/pid=(\d+)/);
    totals.set(pid, (totals.get(pid) ?? 0) + read(/bytes_acked:(\d+)/) + read(/bytes_received:(\d+)/));
  }
  return totals;
}

export default async function* (): AsyncIterable<Comparison> {
  await using swarm = new LocalSwarm(await openCheckpoint('tiny'), { withKey: true });
  const cpu: Record<string, number[]> = {};
  const traffic: Record<string, number[]> = {};
  for (const size of SIZES) {
    // Each has room for a third of the model, and watches the swarm for a reason to move.
    while (swarm.nodes.size < size) await swarm.start('--max-memory', '3MB');
    await sleep(SETTLE_MS);
    const pids = [...swarm.nodes].map(({ pid }) => pid);
    const [cpuBefore, bytesBefore] = [pids.map(cpuMs), tcpBytes()];
    await sleep(SAMPLE_MS);
    const bytes = tcpBytes();
    cpu[`${size} nodes`] = pids.map((pid, i) => (100 * (cpuMs(pid) - cpuBefore[i]!)) / SAMPLE_MS);
    traffic[`${size} nodes`] = pids.map((pid) => (1000 * (bytes.get(pid)! - bytesBefore.get(pid)!)) / SAMPLE_MS);
  }
  yield tabulate('The CPU use of an idle node of tiny', '% of a core', cpu);
  yield tabulate('What an idle node of tiny sends and receives', 'bytes/s', traffic);
}
