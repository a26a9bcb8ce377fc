import type { SwarmClient, SwarmStatus } from '../../swarm/index.js';
import type { Answers } from '../answers.js';
import type { Server } from '../server.js';
import { PAGE, PAGE_HEADERS } from './index.js';

/** What the page shows. All of it is borrowed from the gateway. */
export interface Shown {
  readonly modelName: string;
  readonly client: SwarmClient;
  readonly answers: Answers;
  /** Asks the nodes, or shares a recent result. */
  status(): Promise<SwarmStatus>;
  gauges(): Promise<Record<string, number>>;
}

export function addPageRoutes({ app }: Server, shown: Shown): void {
  const { modelName, answers } = shown;
  app.get('/', (_, reply) => reply.headers(PAGE_HEADERS).send(PAGE));
  app.get('/status', async () => {
    const swarm = await shown.status();
    const routes = answers.all.map(({ progress }) => progress.route).filter(({ length }) => length > 0);
    return { ...swarm, model: modelName, routes, lastRoute: answers.lastRoute, gauges: await shown.gauges() };
  });
}
