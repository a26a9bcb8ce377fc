// Loaded only for a program, because it brings the HTTP client.
import { messageOf, SepalError } from '../../../errors.js';
import { ProgramSubject } from '../../measure/program.js';
import type { Findings } from '../../measure/record.js';
import { NO_WORK, type Work } from '../../measure/subject.js';
import type { Settings } from '../../options.js';
import { SessionLoad } from '../load.js';
import type { Driver, Load, Target } from '../target.js';
import { loadWorkload, type ProgramWorkloadContext } from '../workload.js';
import { CommandLoad } from './command-load.js';
import { HttpDriver } from './http.js';
import { Program } from './program.js';
import { refuseOtherServers } from './ready.js';
import { idOf } from './requests.js';
import { Served } from './served.js';

/** A driver for one life of the program. */
interface Client extends Driver {
  readonly ends?: Record<string, number>;
  close(): Promise<unknown>;
}

/** Errors of a connection, from Node, undici and ws. */
function isFromNetwork(error: unknown): boolean {
  const { code, message, cause } = (error ?? {}) as NodeJS.ErrnoException;
  if (/^(E[A-Z]+|UND_ERR_\w+)$/.test(String(code)) || /^Unexpected server response/.test(message)) return true;
  return cause instanceof Error && cause !== error && isFromNetwork(cause);
}

async function startWorkload({ workload, requests, seed }: Settings, program: Program): Promise<Client> {
  const [first] = requests;
  const url = first ? `${first.origin}${first.path}` : `http://localhost:${program.ports[0]}/`;
  const { run, teardown } = await loadWorkload<ProgramWorkloadContext>(workload!, { url });
  return {
    async drive({ number, random, signal }) {
      const id = idOf(seed, number);
      try {
        await run({ url: url.replaceAll('{id}', String(id)), id, random, signal });
      } catch (cause) {
        throw isFromNetwork(cause) ? new SepalError('REQUEST_FAILED', messageOf(cause), { cause }) : cause;
      }
    },
    close: teardown,
  };
}

/** Starts the user's program, and resolves when it answers. */
export async function startProgram(settings: Settings, findings: Findings): Promise<Target> {
  await refuseOtherServers(settings.requests);
  const program = new Program(settings, findings);
  const isExternal = settings.load !== undefined;
  let client: Client | undefined;
  let load: Load | undefined;
  let calls = 0;
  program.isJudged = (): boolean => load?.counting ?? true;

  async function closeClient(): Promise<void> {
    const closing = client;
    client = undefined;
    await closing?.close();
  }

  async function start(): Promise<void> {
    await closeClient();
    await program.start();
    if (isExternal) return;
    client = settings.workload === undefined ? new HttpDriver(settings) : await startWorkload(settings, program);
  }

  async function close(): Promise<void> {
    load?.abort();
    if (load?.isExternal) await load.idle();
    await closeClient().finally(() => program.close());
  }

  const driver: Driver = {
    drive(context) {
      calls++;
      return client!.drive(context);
    },
    isStillBusy: () => program.catchUp().then(() => false),
  };

  await start().catch(async (error: unknown) => {
    await close();
    throw error;
  });
  const { tree } = program;
  const served = new Served(tree.traffic, settings.okStatuses);
  const work = (): Work => ({ ...NO_WORK, sessions: calls, ends: { ...client?.ends } });
  return {
    subject: new ProgramSubject({ tree, findings, main: () => program.main, work: isExternal ? undefined : work }),
    startLoad: (recorder) =>
      (load = isExternal ? new CommandLoad(tree, recorder, settings) : new SessionLoad(driver, recorder, settings)),
    async restart(threads) {
      if (threads.length > 0 || !program.main) await start();
    },
    async settle() {
      await program.endReported();
      // `fetch` does not throw on a bad status, so a workload may never notice one.
      if (settings.workload !== undefined) served.reportFailures(findings);
      else if (!isExternal) served.reportRedirects(findings);
    },
    close,
  };
}
