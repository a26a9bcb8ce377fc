// The reply to GET /status. The server and the browser's code share these types, and nothing else.
import type { Move, RouteEntry, RoutePart } from '../../swarm/client/counts.js';
import type { NodeStatus, SwarmStatus } from '../../swarm/client/status.js';
import type { BlockRange } from '../../swarm/wire/uids.js';

export type { BlockRange, Move, NodeStatus, RoutePart };

export interface RequestStatus {
  route: RouteEntry[];
  moves: Move[];
}

export interface GatewayStatus extends SwarmStatus {
  model: string;
  gauges: Record<string, number>;
  /** Of every caller's answers, without their ids. */
  routes: RouteEntry[][];
  lastRoute: RouteEntry[];
  /** The caller's own request that `?request=` names, while it runs, or afterwards if it moved. */
  request: RequestStatus | undefined;
}
