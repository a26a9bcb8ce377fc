// The handler module of a node with `--petals`. It serves Petals' calls beside the ring.
import type { FrameIdentity, HandlerSession } from '../../../pool/types.js';
import { createContext, type HandlerContext } from '../../../swarm/node/handler/context.js';
import { serveRing } from '../../../swarm/node/handler/ring-session.js';
import type { Served } from '../../../swarm/node/served.js';
import type { LinkEnd } from '../../../threads/link.js';
import type { Call } from '../calls.js';
import { serveForward } from './forward.js';
import { identifyPush } from './identify.js';
import { serveInference } from './session.js';

let context: HandlerContext;

export function setup(served: Served, thread: { data: LinkEnd }): void {
  context = createContext(served, thread.data);
}

/** Only pushes come as frames. The main thread names a client's steps itself. */
export const identify = (frame: Uint8Array): FrameIdentity => identifyPush(frame, context.served);

export default function serve(session: HandlerSession<Call | undefined>): AsyncIterable<Uint8Array> {
  const { metadata: call } = session;
  if (!call) return serveRing(context, session);
  return call.kind === 'forward' ? serveForward(context, session, call) : serveInference(context, session);
}
