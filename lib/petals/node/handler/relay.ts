import { InferenceSession } from './session.js';
import { encodeRequest } from '../../../swarm/wire/messages.js';
import { encodeMetadata, type Metadata, type NextServer } from '../../wire/metadata.js';
import { NO_HYPO_IDS, NO_PROMPTS, type Tensor } from '../../wire/tensor.js';
import { formatUids } from '../../../swarm/wire/uids.js';

/** A session that can also push to a server that takes no token. Such pushes go by `rpc_push`, without Sepal's keys. */
export class RelaySession extends InferenceSession {
  #route: readonly NextServer[] = [];

  /** Petals' client names the route only in its later steps, and those may all come as pushes first. */
  protected override followRoute(metadata: Metadata, pushed: boolean): void {
    super.followRoute(metadata, pushed);
    const { nextServers, token } = metadata;
    if (!nextServers || (pushed && token !== undefined)) return;
    // A client that runs a slice of the model counts the blocks of its route from the slice's start.
    const follows = nextServers[0]?.start === this.blocks.end;
    this.#route = follows ? nextServers.map((each) => ({ ...each, hop: undefined })) : [];
  }

  protected override push(output: Tensor, metadata: Metadata, startFromPosition: number): void {
    if (this.nextHop) return super.push(output, metadata, startFromPosition);
    const [server, ...nextServers] = this.#route;
    const { stepId } = metadata;
    // Without a `step_id`, the next server would run both copies.
    if (!server || stepId === undefined) return;
    const { main, served } = this.context;
    const { buffer } = encodeRequest({
      uid: formatUids(served.prefix, server),
      tensors: [output, NO_PROMPTS, NO_HYPO_IDS],
      metadata: encodeMetadata({ sessionId: server.sessionId, stepId, nextServers, startFromPosition, pushed: true }),
    });
    main.push(this.session.id, server.peerId, buffer);
  }
}
