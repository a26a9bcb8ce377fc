import { HARNESS_ALLOWANCES } from '../load/scenarios/allowances.js';
import own from './probe/process.cjs';
import type { ProcessProbe } from './probe/types.js';
import { ProcessTree } from './process-tree.js';
import { ProgramSubject } from './program.js';
import type { Findings } from './record.js';
import type { Subject } from './subject.js';

/** This process with those of its workers that have the probe, and the processes whose probes `children` gives. */
export function ownProgram(findings: Findings, children: () => ProcessProbe[] = () => []): Subject {
  const tree = new ProcessTree(() => [own.probe, ...children()], own.probe);
  const onStop = own.listen();
  return new ProgramSubject({ tree, findings, main: () => own.probe, allowances: HARNESS_ALLOWANCES, onStop });
}
