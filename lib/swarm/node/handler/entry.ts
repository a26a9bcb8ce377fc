// The node's handler module. It runs on the pool's handler threads, and uses only the pool's public API.
import type { HandlerSession } from '../../../pool/types.js';
import type { LinkEnd } from '../../../threads/link.js';
import type { Served } from '../served.js';
import { createContext, type HandlerContext } from './context.js';
import { serveRing } from './ring-session.js';

let context: HandlerContext;

export function setup(served: Served, thread: { data: LinkEnd }): void {
  context = createContext(served, thread.data);
}

export default (session: HandlerSession): AsyncIterable<Uint8Array> => serveRing(context, session);
