// Every label's values come from a fixed set in the code: none is a peer, a key, a session or a URL.
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { NodeStats, SwarmNode } from '../swarm/index.js';
import type { Answer } from './answer.js';
import { nodeProblems } from './health.js';

type Values = Record<string, number>;

/** A metric that is read at each scrape. A counter's values are totals. */
type Observed = [name: string, label: string | undefined, help: string, read: () => Promise<Values | number>];

function observe(registry: Registry, Type: typeof Gauge | typeof Counter, metrics: Observed[]): void {
  for (const [name, label, help, read] of metrics) {
    async function collect(this: Gauge | Counter): Promise<void> {
      const values = await read();
      this.reset();
      if (typeof values === 'number') return this.inc(values);
      for (const [key, value] of Object.entries(values)) this.inc({ [label!]: key }, value);
    }
    const labelNames = label ? [label] : [];
    registry.registerMetric(new Type({ name: `sepal_${name}`, help, labelNames, registers: [], collect }));
  }
}

/** With the process's metrics, and the node's if there is one. */
export function createRegistry(node: SwarmNode | undefined): Registry {
  const registry = new Registry();
  const memory = async (): Promise<Values> => {
    const { rss, heapUsed, external } = process.memoryUsage();
    return { rss, heapUsed, external };
  };
  observe(registry, Gauge, [
    ['process_memory_bytes', 'kind', "The process's resident memory, and the main thread's heap.", memory],
  ]);
  if (node) addNodeMetrics(registry, node);
  return registry;
}

function addNodeMetrics(registry: Registry, node: SwarmNode): void {
  // One scrape's metrics are collected together, and share one look at the node.
  let asking: Promise<NodeStats> | undefined;
  const stat = (pick: (stats: NodeStats) => Values | number | undefined) => async (): Promise<Values | number> =>
    pick(await (asking ??= node.stats().finally(() => (asking = undefined)))) ?? {};
  const ready = async (): Promise<number> => Number((await nodeProblems(node)).length === 0);
  observe(registry, Gauge, [
    ['node_ready', undefined, '1 while the node can serve.', ready],
    ['node_held', 'gauge', 'What the node holds now. All are 0 at rest.', stat((s) => s.gauges)],
    ['node_connections', 'kind', 'What stays open between sessions.', stat((s) => s.connections)],
  ]);
  observe(registry, Counter, [
    ['node_steps_total', 'copy', 'Steps, by the copy that came first.', stat((s) => s.pool?.steps)],
    ['node_pushes_received_total', 'outcome', 'Pushes from other nodes.', stat((s) => s.pool?.pushes.outcomes)],
    ['node_pushes_outgoing_total', 'outcome', 'Pushes to other nodes.', stat((s) => s.outgoingPushes)],
    ['node_sessions_ended_total', 'code', 'Sessions, by how they ended.', stat((s) => s.pool?.sessions.ended)],
    ['node_moves_total', undefined, 'Moves to other blocks.', stat((s) => s.moves)],
  ]);
}

export class GatewayMetrics {
  readonly #requests: Counter;
  readonly #tokens: Counter;
  readonly #drafts: Counter;
  readonly #retries: Counter;
  readonly #firstText: Histogram;

  constructor(registry: Registry, gauges: () => Promise<Values>, missingBlocks: () => number) {
    const registers = [registry];
    const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
      new Counter({ name: `sepal_gateway_${name}_total`, help, labelNames, registers });
    this.#requests = counter(
      'requests',
      'HTTP requests. A stream that broke has the status of its error.',
      'route',
      'status',
    );
    this.#tokens = counter(
      'tokens',
      'Tokens of requests that reached the swarm. Prompt tokens include the reused.',
      'kind',
    );
    this.#drafts = counter('draft_tokens', 'Tokens that nodes drafted, and those of them that were kept.', 'kind');
    this.#retries = counter(
      'recoveries',
      'Answers that moved to other nodes or paused for busy ones, and requests that were queued again.',
      'kind',
    );
    this.#firstText = new Histogram({
      name: 'sepal_gateway_first_text_seconds',
      help: "From a request's arrival to its first text.",
      buckets: [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120],
      registers,
    });
    observe(registry, Gauge, [
      ['gateway_held', 'gauge', 'What the gateway holds now.', gauges],
      ['gateway_missing_blocks', undefined, 'Blocks that no node serves.', async () => missingBlocks()],
    ]);
  }

  served(route: string, status: number): void {
    this.#requests.inc({ route, status });
  }

  ended({ progress, requeues, firstTextMs }: Answer): void {
    this.#retries.inc({ kind: 'failover' }, progress.failovers);
    this.#retries.inc({ kind: 'pause' }, progress.pauses);
    this.#retries.inc({ kind: 'requeue' }, requeues);
    if (firstTextMs !== undefined) this.#firstText.observe(firstTextMs / 1000);
    if (progress.route.length === 0) return;
    this.#tokens.inc({ kind: 'prompt' }, progress.promptTokens);
    this.#tokens.inc({ kind: 'reused' }, progress.reusedTokens);
    this.#tokens.inc({ kind: 'completion' }, progress.completionTokens);
    this.#drafts.inc({ kind: 'drafted' }, progress.draftedTokens);
    this.#drafts.inc({ kind: 'kept' }, progress.keptDraftTokens);
  }
}
