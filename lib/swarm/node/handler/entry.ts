// The node's handler module. It runs on the pool's handler threads, and uses only the pool's public API.
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { type Backoff, backoffMs } from '../../../backoff.js';
import { SepalError } from '../../../errors.js';
import type { BlocksInput } from '../../../model/index.js';
import type { FrameIdentity, HandlerSession } from '../../../pool/types.js';
import type { RunOptions } from '../../../compute/types.js';
import type { LinkEnd } from '../../../threads/link.js';
import { encodeRequest, encodeResponse } from '../../wire/messages.js';
import { encodeMetadata, type Metadata, type NextServer, peekMetadata } from '../../wire/metadata.js';
import { badMessage } from '../../wire/protobuf.js';
import { fromFloat32, NO_HYPO_IDS, NO_PROMPTS, type Tensor } from '../../wire/tensor.js';
import { type BlockRange, formatUids } from '../../wire/uids.js';
import { CacheAccount } from './session.js';
import { MainLink } from './main-link.js';
import { checkOutput } from '../output.js';
import { pushAddress, readBlocks, readStep, type Served } from '../step.js';

const RETRY: Backoff = { firstMs: 10, maxMs: 1000 };

let served: Served;
let main: MainLink;
let petals: typeof import('../../../petals/node/handler/relay.js') | undefined;

export async function setup(data: Served, thread: { data: LinkEnd }): Promise<void> {
  served = data;
  main = new MainLink(thread.data);
  if (served.petals) petals = await import('../../../petals/node/handler/relay.js');
}

export function identify(frame: Uint8Array, pushed: boolean): FrameIdentity {
  if (!pushed) {
    const { step, stepId } = peekMetadata(frame);
    return { stepId: step ?? stepId };
  }
  // Checked whole, because a push that is queued uses up its step: a bad one must leave it to the client's copy.
  const request = readStep(frame, served);
  if (!request) throw badMessage('A push must hold a step');
  const { metadata, uid } = request;
  const stepId = metadata.step ?? metadata.stepId;
  if (metadata.token === undefined) {
    if (!petals) throw new SepalError('PUSH_REFUSED', "A push needs its session's push token");
    petals.checkPush(request);
  }
  if (stepId === undefined) throw badMessage('A push must have a step id');
  // The node before may know the model by another name. The token shows that the push is meant for here.
  const prefix = metadata.token === undefined ? served.prefix : uid.slice(0, uid.indexOf('.'));
  return { sessionId: pushAddress(metadata, readBlocks(uid, { prefix, blocks: served.blocks })), stepId };
}

/** Where a session's outputs are pushed. */
class NextHop {
  readonly #sessionId: string;
  readonly #server: NextServer;
  readonly #address: string;
  readonly #uid: string;

  constructor(sessionId: string, server: NextServer) {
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
    main.push(this.#sessionId, this.#address, buffer);
  }
}

function nextHop(sessionId: string, blocks: BlockRange, [server]: readonly NextServer[]): NextHop | undefined {
  if (!server?.hop) return undefined;
  if (server.start === blocks.end) return new NextHop(sessionId, server);
  throw badMessage(`The next server must start at block ${blocks.end}, not ${server.start}`);
}

export default async function* (session: HandlerSession): AsyncIterable<Uint8Array> {
  if (session.metadata) return yield* petals!.forward(session, main, served);
  let opened: { blocks: BlockRange; sequences: number; cache: CacheAccount } | undefined;
  let next: NextHop | undefined;
  const relay = petals && new petals.Relay(session.id, main, served.prefix);
  let nextStep = 0;

  for await (const { payload, pushed } of session) {
    const request = readStep(payload, served);
    if (!request) return;
    const { metadata, tokens, sequences, parents } = request;
    if (!opened) {
      const blocks = readBlocks(request.uid, served);
      opened = { blocks, sequences, cache: new CacheAccount(session, main, served, metadata, sequences) };
      if (metadata.sessionId !== undefined) claim(session, metadata, blocks);
    }
    const { blocks, cache } = opened;
    if (sequences !== opened.sequences)
      throw badMessage(`This session's batch is ${opened.sequences}, not ${sequences}`);
    // Only the client chooses the route. It stands until the client gives another.
    if (metadata.nextServers && !pushed) next = nextHop(session.id, blocks, metadata.nextServers);
    const { sinceMs, kept = false } = metadata;
    if (sinceMs !== undefined && !pushed) main.setSeniority(session.id, { sinceMs, kept });
    relay?.follow(blocks, metadata, pushed);

    const position = await cache.advance(tokens, metadata.startFromPosition);
    const input: BlocksInput = { hidden: request.hidden, position, ...blocks, sequences, parents };
    const hidden =
      tokens === 0
        ? input.hidden
        : await run(session, input, { cost: sequences * tokens, priority: metadata.priority });

    const size = tokens > 0 && served.logitsSize ? [1, served.logitsSize] : [tokens, served.hiddenSize];
    const output = fromFloat32(hidden, [sequences, ...size]);
    // A step whose id jumps is a replay of several, which the next node has had or would refuse.
    const { step = nextStep } = metadata;
    // A batch is never pushed, because its `hypo_ids` would have to go with it.
    if (tokens > 0 && sequences === 1 && step === nextStep) (next ?? relay)?.push(output, metadata, position);
    if (metadata.step !== undefined) nextStep = step + 1;
    const ran: Metadata = pushed ? { copy: 'pushed', checksum: crc32(request.bytes, position) } : { copy: 'client' };
    yield encodeResponse({ tensors: [output], metadata: encodeMetadata({ step: metadata.step, ...ran }) });
  }
}

/** A busy node refuses a session's first step. Refusing a later one would throw its cache away, so that one waits. */
async function run(session: HandlerSession, input: BlocksInput, options: RunOptions): Promise<Float32Array> {
  for (let refusals = 1; ; refusals++) {
    try {
      return checkOutput(await session.run<Float32Array>(input, options), served);
    } catch (error) {
      const { status, retryAfterMs = 0 } = error as SepalError;
      if (status !== 429 || input.position === 0) throw error;
      const pauseMs = Math.max(backoffMs(RETRY, refusals), Math.min(retryAfterMs, RETRY.maxMs));
      await sleep(pauseMs, undefined, { signal: session.signal });
    }
  }
}

function claim(session: HandlerSession, metadata: Metadata, blocks: BlockRange): void {
  try {
    session.claim(pushAddress(metadata, blocks));
  } catch (error) {
    if ((error as SepalError).code !== 'SESSION_EXISTS') throw error;
    throw new SepalError('SESSION_EXISTS', `Session "${metadata.sessionId}" is already open on this node`);
  }
}
