import { readdirSync, readlinkSync } from 'node:fs';
import type { Findings } from './record.js';
import type { SoakReport } from '../report/types.js';
import { whole } from '../report/text.js';

const FOLDER = '/proc/self/fd';

/** After a leak of descriptors, notes what most of them refer to. No heap snapshot shows that, and only Linux tells. */
export function reportOpenFiles(report: SoakReport, findings: Findings): void {
  if (process.platform !== 'linux' || !report.findings.some(({ metric }) => metric === 'descriptors')) return;
  const counts = new Map<string, number>();
  try {
    for (const descriptor of readdirSync(FOLDER)) {
      const name = nameOf(descriptor);
      if (name) counts.set(name, (counts.get(name) ?? 0) + 1);
    }
  } catch {
    return; // No descriptor was left to list them with.
  }
  const [name, count] = [...counts].sort((a, b) => b[1] - a[1])[0]!;
  findings.add('note', `${whole(count)} of the open descriptors are for ${name}`, 'process');
}

/** Numbers are masked, so that sockets, and files that differ only in a counter, are counted together. */
function nameOf(descriptor: string): string | undefined {
  try {
    return readlinkSync(`${FOLDER}/${descriptor}`).replace(/\d+(?=[^/]*$)/g, '*');
  } catch {
    return undefined; // It has been closed since it was listed.
  }
}
