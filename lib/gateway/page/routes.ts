import type { SwarmClient } from '../../swarm/index.js';
import type { Answer } from '../answer.js';
import type { Answers } from '../answers.js';
import { cached } from '../health.js';
import type { Server } from '../server.js';
import { addFileRoutes } from './files.js';
import type { GatewayStatus, RequestStatus } from './status.js';

/** An answer can move and end between two polls of the page, so the moves of this many are remembered. */
const MAX_REMEMBERED = 256;

/** What the page shows. All of it is borrowed from the gateway. */
interface Shown {
  readonly modelName: string;
  readonly client: SwarmClient;
  readonly answers: Answers;
  gauges(): Promise<Record<string, number>>;
}

export interface Page {
  /** Call it for each answer, as that leaves `answers`. */
  ended(answer: Answer): void;
}

const statusOf = ({ progress: { route, moves } }: Answer): RequestStatus => ({ route, moves });

/** Adds the page, and the `/status` that it polls. */
export function addPageRoutes(server: Server, shown: Shown): Page {
  const { modelName, client, answers } = shown;
  const swarmStatus = cached(() => client.latestStatus());
  /** By caller and id, the oldest first. */
  const moved = new Map<string, RequestStatus>();

  /** Another caller's request is as unknown as one that never was. */
  function findRequest(caller: number, id: string): RequestStatus | undefined {
    const live = answers.all.find((answer) => answer.caller === caller && answer.id === id);
    return live ? statusOf(live) : moved.get(`${caller} ${id}`);
  }

  addFileRoutes(server.app);
  server.app.get<{ Querystring: { request?: unknown } }>('/status', async (request): Promise<GatewayStatus> => {
    const id = request.query.request;
    return {
      ...(await swarmStatus()),
      model: modelName,
      gauges: { ...(await shown.gauges()), rememberedMoves: moved.size },
      routes: answers.all.map(({ progress }) => progress.route).filter(({ length }) => length > 0),
      lastRoute: answers.lastRoute,
      request: typeof id === 'string' ? findRequest(server.visit(request).caller, id) : undefined,
    };
  });

  return {
    ended(answer) {
      const status = statusOf(answer);
      if (status.moves.length > 0) moved.set(`${answer.caller} ${answer.id}`, status);
      if (moved.size > MAX_REMEMBERED) moved.delete(moved.keys().next().value!);
    },
  };
}
