// Every label's values come from a fixed set in the code: none is a peer, a key, a session or a URL.
import { Counter, Gauge, Histogram, type Registry } from 'prom-client';
import type { SwarmNode } from '../swarm/index.js';
import type { Answer } from './answer.js';
import { nodeProblems } from './health.js';

type Values = Record<string, number>;

/** Read at each scrape. A counter's values are totals. */
function observe(
  registry: Registry,
  Type: typeof Gauge | typeof Counter,
  name: string,
  help: string,
  label: string | undefined,
  read: () => Promise<Values | number>,
): void {
  async function collect(this: Gauge | Counter): Promise<void> {
    const values = await read();
    this.reset();
    if (typeof values === 'number') return this.inc(values);
    for (const [key, value] of Object.entries(values)) this.inc({ [label!]: key }, value);
  }
  registry.registerMetric(
    new Type({ name: `sepal_${name}`, help, labelNames: label ? [label] : [], registers: [], collect }),
  );
}

export function addProcessMetrics(registry: Registry): void {
  observe(
    registry,
    Gauge,
    'process_memory_bytes',
    "The process's resident memory, and the main thread's heap.",
    'kind',
    async () => {
      const { rss, heapUsed, external } = process.memoryUsage();
      return { rss, heapUsed, external };
    },
  );
}

export function addNodeMetrics(registry: Registry, node: SwarmNode): void {
  // One scrape's metrics are collected together, and share one look at the node.
  let asking: ReturnType<SwarmNode['stats']> | undefined;
  const stats = (): NonNullable<typeof asking> => (asking ??= node.stats().finally(() => (asking = undefined)));
  observe(registry, Gauge, 'node_ready', '1 while the node can serve.', undefined, async () =>
    Number((await nodeProblems(node)).length === 0),
  );
  observe(
    registry,
    Gauge,
    'node_held',
    'What the node holds now. All are 0 at rest.',
    'gauge',
    async () => (await stats()).gauges,
  );
  observe(
    registry,
    Gauge,
    'node_connections',
    'What stays open between sessions.',
    'kind',
    async () => (await stats()).connections,
  );
  observe(
    registry,
    Counter,
    'node_steps_total',
    'Steps, by the copy that came first.',
    'copy',
    async () => (await stats()).pool?.steps ?? {},
  );
  observe(
    registry,
    Counter,
    'node_pushes_received_total',
    'Pushes from other nodes.',
    'outcome',
    async () => (await stats()).pool?.pushes.outcomes ?? {},
  );
  observe(
    registry,
    Counter,
    'node_pushes_outgoing_total',
    'Pushes to other nodes.',
    'outcome',
    async () => (await stats()).outgoingPushes,
  );
  observe(
    registry,
    Counter,
    'node_sessions_ended_total',
    'Sessions, by how they ended.',
    'code',
    async () => (await stats()).pool?.sessions.ended ?? {},
  );
  observe(
    registry,
    Counter,
    'node_moves_total',
    'Moves to other blocks.',
    undefined,
    async () => (await stats()).moves,
  );
}

export class GatewayMetrics {
  readonly #requests: Counter;
  readonly #tokens: Counter;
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
    this.#retries = counter(
      'recoveries',
      'Spans that moved to other nodes, and requests that were queued again.',
      'kind',
    );
    this.#firstText = new Histogram({
      name: 'sepal_gateway_first_text_seconds',
      help: "From a request's arrival to its first text.",
      buckets: [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120],
      registers,
    });
    observe(registry, Gauge, 'gateway_held', 'What the gateway holds now.', 'gauge', gauges);
    observe(registry, Gauge, 'gateway_missing_blocks', 'Blocks that no node serves.', undefined, async () =>
      missingBlocks(),
    );
  }

  served(route: string, status: number): void {
    this.#requests.inc({ route, status });
  }

  ended({ progress, requeues, firstTextMs }: Answer): void {
    this.#retries.inc({ kind: 'failover' }, progress.failovers);
    this.#retries.inc({ kind: 'requeue' }, requeues);
    if (firstTextMs !== undefined) this.#firstText.observe(firstTextMs / 1000);
    if (progress.route.length === 0) return;
    this.#tokens.inc({ kind: 'prompt' }, progress.promptTokens);
    this.#tokens.inc({ kind: 'reused' }, progress.reusedTokens);
    this.#tokens.inc({ kind: 'completion' }, progress.completionTokens);
  }
}
