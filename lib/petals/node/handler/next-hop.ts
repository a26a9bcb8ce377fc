import { encodeRequest } from '../../../swarm/wire/messages.js';
import { encodeMetadata, type Metadata, type NextServer } from '../../wire/metadata.js';
import { NO_HYPO_IDS, NO_PROMPTS, type Tensor } from '../../wire/tensor.js';
import { formatUids } from '../../../swarm/wire/uids.js';
import type { HandlerContext } from '../../../swarm/node/handler/context.js';
import type { MainLink } from '../../../swarm/node/handler/main-link.js';

/** Where a session's outputs are pushed. */
export class NextHop {
  readonly #main: MainLink;
  readonly #sessionId: string;
  readonly #server: NextServer;
  readonly #address: string;
  readonly #uid: string;

  constructor({ main, served }: HandlerContext, sessionId: string, server: NextServer) {
    this.#main = main;
    this.#sessionId = sessionId;
    this.#server = server;
    this.#address = server.hop!.address.replace(/(\/p2p\/.*)?$/, `/p2p/${server.peerId}`);
    this.#uid = formatUids(served.prefix, server);
    // The first dial is slow, so it starts before there is anything to push.
    main.dial(sessionId, this.#address);
  }

  push(output: Tensor, { step, stepId, priority }: Metadata, startFromPosition: number): void {
    const { sessionId, hop } = this.#server;
    const metadata = encodeMetadata({
      sessionId,
      token: hop!.token,
      step,
      stepId,
      priority,
      startFromPosition,
      pushed: true,
    });
    const { buffer } = encodeRequest({ uid: this.#uid, tensors: [output, NO_PROMPTS, NO_HYPO_IDS], metadata });
    this.#main.push(this.#sessionId, this.#address, buffer);
  }
}
