// A metric has one unit, and its labels' values never overlap, so any sum over labels is right.
// Those values come from a fixed set in the code: none is a peer, a key, a session or a URL.
import { Counter, Gauge, Histogram, Registry } from 'prom-client';
import type { SwarmNode } from '../swarm/index.js';
import type { Answer } from './answer.js';
import { nodeProblems } from './health.js';

type Values = Record<string, number>;

const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

/** The values that are read for one scrape. */
class Readings {
  readonly registry = new Registry();

  gauge(name: string, help: string, value: number | Values, label?: string): void {
    this.#add(Gauge, name, help, value, label);
  }

  total(name: string, help: string, value: number | Values, label?: string): void {
    this.#add(Counter, `${name}_total`, help, value, label);
  }

  /** Gauges count different things, and some include others, so each is a metric of its own. */
  held(owner: string, gauges: Values): void {
    for (const [name, value] of Object.entries(gauges)) {
      this.gauge(`${owner}_held_${snakeCase(name)}`, `The ${owner}'s gauge ${name}.`, value);
    }
  }

  #add(Type: typeof Gauge | typeof Counter, name: string, help: string, value: number | Values, label?: string): void {
    const metric = new Type({
      name: `sepal_${name}`,
      help,
      labelNames: label ? [label] : [],
      registers: [this.registry],
    });
    if (typeof value === 'number') return metric.inc(value);
    for (const [key, part] of Object.entries(value)) metric.inc({ [label!]: key }, part);
  }
}

/** Adds what its readers find at each scrape, since which gauges exist is known only then. */
class ReadingRegistry extends Registry {
  readonly readers: ((readings: Readings) => void | Promise<void>)[] = [];

  override async metrics(): Promise<string> {
    const readings = new Readings();
    await Promise.all(this.readers.map(async (read) => read(readings)));
    return Registry.merge([this, readings.registry]).metrics();
  }
}

/** With the process's metrics, and the node's if there is one. */
export function createRegistry(node: SwarmNode | undefined): ReadingRegistry {
  const registry = new ReadingRegistry();
  registry.readers.push(readProcess);
  if (node) registry.readers.push((readings) => readNode(readings, node));
  return registry;
}

function readProcess(readings: Readings): void {
  const { rss, heapUsed, external } = process.memoryUsage();
  readings.gauge('process_resident_bytes', 'The resident memory of all threads.', rss);
  readings.gauge('process_heap_used_bytes', "The main thread's heap.", heapUsed);
  readings.gauge('process_external_bytes', "The main thread's buffers and other memory outside its heap.", external);
}

async function readNode(readings: Readings, node: SwarmNode): Promise<void> {
  const [problems, stats] = await Promise.all([nodeProblems(node), node.stats()]);
  const { gauges, connections, outgoingPushes, moves, pool } = stats;
  const streams = { incoming: connections.incomingPushStreams, outgoing: connections.outgoingPushStreams };
  readings.gauge('node_ready', '1 while the node can serve.', Number(problems.length === 0));
  readings.held('node', gauges);
  readings.gauge('node_peers', 'Peers that it keeps a record of.', connections.peers);
  readings.gauge('node_push_streams', 'Streams that stay open for pushes.', streams, 'direction');
  readings.gauge('node_expected_requests', 'Paused answers that it would take back.', connections.expectedRequests);
  readings.total('node_pushes_sent', 'Pushes to other nodes.', outgoingPushes.sent);
  readings.total('node_pushes_dropped', 'Pushes that were given up, before or after sending.', outgoingPushes.dropped);
  readings.total('node_moves', 'Moves to other blocks.', moves);
  if (!pool) return;
  readings.total('node_steps', 'Steps, by the copy that came first.', pool.steps, 'copy');
  readings.total('node_pushes_received', 'Pushes from other nodes.', pool.pushes.outcomes, 'outcome');
  readings.total('node_sessions_ended', 'Sessions, by how they ended.', pool.sessions.ended, 'code');
}

export class GatewayMetrics {
  readonly #requests: Counter;
  readonly #tokens: Counter;
  readonly #reused: Counter;
  readonly #drafts: Counter;
  readonly #retries: Counter;
  readonly #firstText: Histogram;

  constructor(registry: ReadingRegistry, gauges: () => Promise<Values>, missingBlocks: () => number) {
    const registers = [registry];
    const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
      new Counter({ name: `sepal_gateway_${name}_total`, help, labelNames, registers });
    this.#requests = counter(
      'requests',
      'HTTP requests. A stream that broke has the status of its error.',
      'route',
      'status',
    );
    this.#tokens = counter('tokens', 'Tokens of requests that reached the swarm.', 'kind');
    this.#reused = counter('reused_tokens', 'The prompt tokens that came from a kept cache.');
    this.#drafts = counter('draft_tokens', 'Tokens that nodes drafted.', 'outcome');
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
    registry.readers.push(async (readings) => {
      readings.gauge('gateway_missing_blocks', 'Blocks that no node serves.', missingBlocks());
      readings.held('gateway', await gauges());
    });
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
    this.#tokens.inc({ kind: 'completion' }, progress.completionTokens);
    this.#reused.inc(progress.reusedTokens);
    this.#drafts.inc({ outcome: 'kept' }, progress.keptDraftTokens);
    // A node can claim fewer drafts than it kept, and a counter throws if it would fall.
    this.#drafts.inc({ outcome: 'rejected' }, Math.max(0, progress.draftedTokens - progress.keptDraftTokens));
  }
}
