// What a node's handlers do only with `--petals`.
import { SepalError } from '../../../errors.js';
import { encodeRequest } from '../../../swarm/wire/messages.js';
import { encodeMetadata, type Metadata, type NextServer } from '../../../swarm/wire/metadata.js';
import { NO_HYPO_IDS, NO_PROMPTS, type Tensor } from '../../../swarm/wire/tensor.js';
import { type BlockRange, formatUids } from '../../../swarm/wire/uids.js';
import type { MainLink } from '../../../swarm/node/handler/main-link.js';
import type { StepRequest } from '../../../swarm/node/step.js';

export { forward } from './forward.js';

/** For a push without a token, which can only reach a session without one. */
export function checkPush({ sequences }: StepRequest): void {
  // A Python server pushes the `hypo_ids` of its session's first step, so a beam search would go wrong unnoticed.
  if (sequences > 1) throw new SepalError('PUSH_REFUSED', 'A batch is taken only from the client');
}

/** A session's pushes to a next server that takes no token. They go by `rpc_push`, and have none of Sepal's keys. */
export class Relay {
  readonly #sessionId: string;
  readonly #main: MainLink;
  readonly #prefix: string;
  #route: readonly NextServer[] = [];

  constructor(sessionId: string, main: MainLink, prefix: string) {
    this.#sessionId = sessionId;
    this.#main = main;
    this.#prefix = prefix;
  }

  /** Petals' client names the route only in its later steps, and those may all come as pushes first. */
  follow(blocks: BlockRange, { nextServers, token }: Metadata, pushed: boolean): void {
    if (!nextServers || (pushed && token !== undefined)) return;
    // A client that runs a slice of the model counts the blocks of its route from the slice's start.
    this.#route = nextServers[0]?.start === blocks.end ? nextServers.map((each) => ({ ...each, hop: undefined })) : [];
  }

  /** Without a `step_id`, the next server would run both copies. */
  push(output: Tensor, { stepId }: Metadata, startFromPosition: number): void {
    const [server, ...nextServers] = this.#route;
    if (!server || stepId === undefined) return;
    const { peerId, sessionId } = server;
    const metadata = encodeMetadata({ sessionId, stepId, nextServers, startFromPosition, pushed: true });
    const request = { uid: formatUids(this.#prefix, server), tensors: [output, NO_PROMPTS, NO_HYPO_IDS], metadata };
    this.#main.push(this.#sessionId, peerId, encodeRequest(request).buffer);
  }
}
