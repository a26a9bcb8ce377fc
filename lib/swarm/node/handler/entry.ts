// The node's handler module. It runs on the pool's handler threads, and uses only the pool's public API.
import { SepalError } from '../../../errors.js';
import type { FrameIdentity, HandlerSession } from '../../../pool/types.js';
import type { LinkEnd } from '../../../threads/link.js';
import type { Served } from '../served.js';
import { createContext, type HandlerContext } from './context.js';
import { identifyFrame } from '../../../petals/node/handler/identify.js';
import { InferenceSession, serveSteps } from '../../../petals/node/handler/session.js';

let context: HandlerContext;

export function setup(served: Served, thread: { data: LinkEnd }): void {
  context = createContext(served, thread.data);
}

function refuseWithoutToken(): never {
  throw new SepalError('PUSH_REFUSED', "A push needs its session's push token");
}

export const identify = (frame: Uint8Array, pushed: boolean): FrameIdentity =>
  identifyFrame(frame, pushed, context.served, refuseWithoutToken);

export default (session: HandlerSession): AsyncIterable<Uint8Array> => serveSteps(InferenceSession, context, session);
