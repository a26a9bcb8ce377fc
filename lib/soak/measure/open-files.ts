import { readdirSync, readlinkSync } from 'node:fs';
import type { Findings } from './record.js';
import type { Subject } from './subject.js';
import type { SoakReport } from '../report/types.js';
import { whole } from '../report/text.js';

/** After a leak of descriptors, notes what most of them refer to. No heap snapshot shows that, and only Linux tells. */
export async function reportOpenFiles(report: SoakReport, subject: Subject, findings: Findings): Promise<void> {
  const owner = report.findings.find(({ metric }) => metric === 'descriptors')?.owner;
  if (process.platform !== 'linux' || owner === undefined) return;
  const folder = `/proc/${(await subject.processes()).find(({ name }) => name === owner)?.pid}/fd`;
  const counts = new Map<string, number>();
  try {
    for (const descriptor of readdirSync(folder)) {
      const name = nameOf(`${folder}/${descriptor}`);
      if (name) counts.set(name, (counts.get(name) ?? 0) + 1);
    }
  } catch {
    return; // The process has ended, or no descriptor was left to list them with.
  }
  const [most] = [...counts].sort((a, b) => b[1] - a[1]);
  if (most) findings.add('note', `${whole(most[1])} of the open descriptors are for ${most[0]}`, owner);
}

/** Numbers are masked, so that sockets, and files that differ only in a counter, are counted together. */
function nameOf(link: string): string | undefined {
  try {
    return readlinkSync(link).replace(/\d+(?=[^/]*$)/g, '*');
  } catch {
    return undefined; // It has been closed since it was listed.
  }
}
