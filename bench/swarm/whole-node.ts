import { availableParallelism } from 'node:os';
import type { Checkpoint } from 'sepal/model';
import { type NodeOptions, SwarmClient, SwarmNode } from 'sepal/swarm';
import { weightsOf } from '../settings.js';

/** ggml's, for a process that has the machine to itself. */
export const ALL_THREADS = availableParallelism();

export interface WholeNode extends AsyncDisposable {
  readonly client: SwarmClient;
}

/**
 * A node with the whole model and its client, both in this process, as `sepal serve --port` has them. An answer has
 * drafts only if it asks for them.
 */
export async function startWholeNode(model: Checkpoint, options: Partial<NodeOptions> = {}): Promise<WholeNode> {
  const shared = { model, weights: weightsOf(model), device: 'cpu' } as const;
  const node = await SwarmNode.start({ ...shared, numBlocks: model.config.blocks, threads: ALL_THREADS, ...options });
  try {
    const client = await SwarmClient.connect({ ...shared, join: node.addresses, drafts: false });
    return { client, [Symbol.asyncDispose]: () => client.close().then(() => node.close()) };
  } catch (error) {
    await node.close();
    throw error;
  }
}
