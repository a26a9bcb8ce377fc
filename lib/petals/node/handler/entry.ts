// The handler module of a node with `--petals`. It adds batches, pushes without a token, and forward passes.
import { SepalError } from '../../../errors.js';
import type { FrameIdentity, HandlerSession } from '../../../pool/types.js';
import { createContext, type HandlerContext } from '../../../swarm/node/handler/context.js';
import { identifyFrame } from './identify.js';
import { serveSteps } from './session.js';
import { serveRing } from '../../../swarm/node/handler/ring-session.js';
import type { Served } from '../../../swarm/node/served.js';
import type { StepRequest } from './request.js';
import type { LinkEnd } from '../../../threads/link.js';
import { forward } from './forward.js';
import { RelaySession } from './relay.js';

let context: HandlerContext;

export function setup(served: Served, thread: { data: LinkEnd }): void {
  context = createContext({ ...served, takesBatches: true }, thread.data);
}

/** A push without a token can only reach a session without one. */
function checkWithoutToken({ sequences }: StepRequest): void {
  // A Python server pushes the `hypo_ids` of its session's first step, so a beam search would go wrong unnoticed.
  if (sequences > 1) throw new SepalError('PUSH_REFUSED', 'A batch is taken only from the client');
}

export const identify = (frame: Uint8Array, pushed: boolean): FrameIdentity =>
  identifyFrame(frame, pushed, context.served, checkWithoutToken);

/** Only a session of the ring has no metadata. */
export default (session: HandlerSession): AsyncIterable<Uint8Array> =>
  !session.metadata
    ? serveRing(context, session)
    : session.metadata === 'inference'
      ? serveSteps(RelaySession, context, session)
      : forward(context, session);
