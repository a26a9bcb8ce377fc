import { messageOf, SepalError } from '../errors.js';
import { moduleName } from '../threads/module.js';
import { type Settings, settingsOf, type SoakOptions } from './options.js';
import { Findings } from './measure/record.js';
import { Recorder, type RunSetup } from './measure/recorder.js';
import type { SoakReport } from './report/types.js';
import { Run } from './run.js';
import { startTarget } from './load/start.js';
import { Store } from './report/store.js';
import { judge } from './judge/verdict.js';

function setupOf({ seed, scenarios, chaos = false, thresholds, ...settings }: Settings): RunSetup {
  const [handler, processor, workload] = [settings.handler, settings.processor, settings.workload].map(
    (url) => url && moduleName(url),
  );
  return { mode: 'soak', seed, scenarios: [...scenarios], chaos, handler, processor, workload, thresholds };
}

async function record(settings: Settings, store: Store): Promise<Recorder> {
  const findings = new Findings();
  const failed = (error: unknown): undefined => void findings.add('run-failed', messageOf(error));
  const target = await startTarget(settings, findings).catch((error: unknown) => {
    if (error instanceof SepalError && error.code === 'INVALID_ARGUMENT') throw error;
    return failed(error);
  });
  const recorder = new Recorder(target ?? { pools: () => ({}) }, setupOf(settings), store, findings);
  try {
    if (target) await new Run(settings, target, recorder).run();
    else recorder.ended = 'stopped-early';
  } finally {
    recorder.stop();
    await target?.close().catch(failed);
  }
  return recorder;
}

/** Puts load on a pool and judges what it keeps. A run that fails has a report too; bad options reject. */
export async function soak(options: SoakOptions = {}): Promise<SoakReport> {
  const settings = settingsOf(options);
  const store = new Store(settings.report);
  try {
    settings.onStart?.({ seed: settings.seed, folder: store.folder });
    const recorder = await record(settings, store);
    recorder.save();
    const report = judge(recorder.record());
    await store.publish(report);
    return report;
  } finally {
    store.close();
  }
}
