import { messageOf, SepalError } from '../errors.js';
import { moduleName } from '../threads/module.js';
import { type Settings, settingsOf, type SoakOptions } from './options.js';
import { Findings, type RunRecord } from './measure/record.js';
import { Recorder, type RunSetup } from './measure/recorder.js';
import { NO_SUBJECT } from './measure/subject.js';
import { comparedWith, loadBaseline } from './report/baseline.js';
import { withoutSecrets } from './report/secrets.js';
import type { SoakReport } from './report/types.js';
import { Run } from './run.js';
import { requestText } from './load/program/requests.js';
import { startTarget } from './load/start.js';
import { Store } from './report/store.js';

function setupOf({ seed, scenarios, chaos = false, thresholds, unit, command, load, ...settings }: Settings): RunSetup {
  const [handler, processor, workload] = [settings.handler, settings.processor, settings.workload].map(
    (url) => url && moduleName(url),
  );
  const { concurrency, rate, requests } = settings;
  return {
    mode: 'soak',
    seed,
    scenarios: [...scenarios],
    chaos,
    unit,
    handler,
    processor,
    workload,
    ...(command && {
      command: command.map(withoutSecrets),
      requests: requests.map(requestText),
      load: load && withoutSecrets(load),
    }),
    ...(load === undefined && { concurrency }),
    ...(rate < Infinity && { rate }),
    thresholds,
  };
}

async function record(settings: Settings, store: Store): Promise<RunRecord> {
  const findings = new Findings();
  const failed = (error: unknown): undefined => void findings.add('run-failed', messageOf(error));
  const target = await startTarget(settings, findings).catch((error: unknown) => {
    if (error instanceof SepalError && error.code === 'INVALID_ARGUMENT') throw error;
    return failed(error);
  });
  const recorder = new Recorder(target?.subject ?? NO_SUBJECT, setupOf(settings), store, findings);
  try {
    if (target) await new Run(settings, target, recorder).run();
    else recorder.ended = 'stopped-early';
  } finally {
    target?.subject.stop();
    await target?.close().catch(failed);
  }
  return recorder.record();
}

/**
 * Puts load on a program or a pool, and judges what it keeps. A run that fails has a report too; bad options reject.
 */
export async function soak(options: SoakOptions = {}): Promise<SoakReport> {
  const settings = settingsOf(options);
  // Read first, because it may be the report that this run replaces.
  const baseline = settings.baseline === undefined ? undefined : await loadBaseline(settings.baseline);
  const store = new Store(settings.report);
  try {
    store.markStart(new Recorder(NO_SUBJECT, setupOf(settings)).record());
    settings.onStart?.({ seed: settings.seed, folder: store.folder });
    const compared = comparedWith(await record(settings, store), baseline);
    store.save(compared);
    return store.publish(compared);
  } finally {
    store.close();
  }
}
