import type { Comparison } from './compare.js';

export interface Suite {
  /** Each selects some of its rows. Rows share a suite when they can share what it loads. */
  readonly names: readonly string[];
  /** It builds or installs another program, so it runs only by name or with --peers. */
  readonly hasPeer?: boolean;
  readonly load: () => Promise<{ default: (names: readonly string[]) => AsyncIterable<Comparison> }>;
}

export const SUITES: readonly Suite[] = [
  { names: ['pushes'], load: () => import('./pool/pushes/index.js') },
  { names: ['steps', 'values'], load: () => import('./pool/steps/index.js') },
  { names: ['growth'], load: () => import('./pool/growth.js') },
  { names: ['reuse'], load: () => import('./reuse/index.js') },
  { names: ['batching'], load: () => import('./model/batching.js') },
  { names: ['slices'], load: () => import('./model/slices.js') },
  { names: ['weights'], load: () => import('./model/weights.js') },
  { names: ['threads'], load: () => import('./swarm/threads.js') },
  { names: ['failover'], load: () => import('./swarm/failover.js') },
  { names: ['idle'], load: () => import('./swarm/idle.js') },
  { names: ['draft-cost'], load: () => import('./drafts/cost.js') },
  { names: ['grammar'], load: () => import('./model/grammar.js') },
  { names: ['tasks'], hasPeer: true, load: () => import('./pool/tasks/index.js') },
  { names: ['one-node'], hasPeer: true, load: () => import('./llama/one-node.js') },
  { names: ['two-nodes', 'prompt', 'sessions'], hasPeer: true, load: () => import('./llama/two-nodes.js') },
  { names: ['draft-model'], hasPeer: true, load: () => import('./llama/draft-model.js') },
  { names: ['links', 'links-drafts', 'links-draft-model'], hasPeer: true, load: () => import('./swarm/links.js') },
  { names: ['petals'], hasPeer: true, load: () => import('./petals/index.js') },
];
