import type { SwarmNode, SwarmStatus } from '../swarm/index.js';
import { missingRanges, showRanges } from '../swarm/rules/ranges.js';
import { coverage } from '../swarm/rules/routing.js';
import { faultsOf } from '../swarm/node/main/stats.js';

/** Anyone may ask for /health, so however many do, the nodes are asked no more often than this. */
const FRESH_MS = 250;

/** Callers share one call of `ask`, and its result while that is fresh. */
export function cached<T>(ask: () => Promise<T>): () => Promise<T> {
  let result: Promise<T>;
  let staleAtMs = 0;
  return () => {
    if (performance.now() < staleAtMs) return result;
    staleAtMs = Infinity;
    return (result = ask().finally(() => (staleAtMs = performance.now() + FRESH_MS)));
  };
}

export async function nodeProblems(node: SwarmNode): Promise<string[]> {
  const faults = faultsOf(await node.stats(), node.pool?.health());
  const state = node.state === 'online' && !node.pool ? 'stopped' : node.state;
  return [...(state === 'online' ? [] : [state]), ...faults].map((fault) => `This node: ${fault}`);
}

/** A sick node is no problem while others serve its blocks. */
export function swarmProblems({ nodes, missing, coverage: { length } }: SwarmStatus): string[] {
  if (missing.length > 0) return [`No node serves blocks ${showRanges(...missing)}`];
  const faults = ({ report, error }: (typeof nodes)[number]): string[] =>
    report?.faults ?? (error ? ['no-answer'] : []);
  const gaps = missingRanges(
    coverage(
      nodes.filter((node) => faults(node).length === 0),
      length,
    ),
  );
  if (gaps.length === 0) return [];
  // Anyone may read this, so a node is named as `sepal status` shortens it, and not by its address.
  const sick = nodes.flatMap((node) => faults(node).map((fault) => `${fault} on ${node.peerId.slice(-8)}`));
  return [`No healthy node serves blocks ${showRanges(...gaps)}: ${sick.join(', ')}`];
}
