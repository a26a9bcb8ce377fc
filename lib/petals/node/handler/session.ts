import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { type Backoff, backoffMs } from '../../../backoff.js';
import type { RunOptions } from '../../../compute/types.js';
import { SepalError } from '../../../errors.js';
import type { BlocksInput } from '../../../model/index.js';
import type { HandlerSession } from '../../../pool/types.js';
import { blockCacheBytes } from '../../../swarm/rules/context.js';
import { sizeOf } from '../../../swarm/rules/ranges.js';
import { encodeResponse } from '../../../swarm/wire/messages.js';
import { encodeMetadata, type Metadata } from '../../wire/metadata.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import { fromFloat32, isFinite32, type Tensor } from '../../wire/tensor.js';
import type { BlockRange } from '../../../swarm/wire/uids.js';
import { checkOutput } from '../../../swarm/node/output.js';
import { pushAddress, readBlocks, readStep, type StepRequest } from './request.js';
import type { HandlerContext } from '../../../swarm/node/handler/context.js';
import { NextHop } from './next-hop.js';

const RETRY: Backoff = { firstMs: 10, maxMs: 1000 };
const MAX_RESERVE_TIMEOUT_MS = 600_000;

/** What a session's first request fixes. */
type Opening = Pick<StepRequest, 'uid' | 'metadata' | 'sequences'>;

/** All that a node's handler knows of a session. */
export class InferenceSession {
  protected readonly context: HandlerContext;
  protected readonly session: HandlerSession;
  protected readonly blocks: BlockRange;
  protected nextHop: NextHop | undefined;
  readonly #sequences: number;
  readonly #maxLength: number;
  readonly #firstTokens: number;
  readonly #firstTimeoutMs: number;
  /** Its id in the table of grants, from its first step on. */
  #grant: number | undefined;
  /** The tokens in its cache. */
  #length = 0;
  #nextStep = 0;

  constructor(context: HandlerContext, session: HandlerSession, { uid, metadata, sequences }: Opening) {
    const { contextTokens, reserveTimeoutMs } = context.served;
    const { maxLength, reserve, allocTimeoutSeconds } = metadata;
    this.context = context;
    this.session = session;
    this.blocks = readBlocks(uid, context.served);
    if (maxLength === undefined) throw badMessage('The first request must have "max_length" in its metadata');
    if (maxLength > contextTokens) {
      throw badMessage(`"max_length" is ${maxLength}, but this model's context is ${contextTokens} tokens`);
    }
    this.#sequences = sequences;
    this.#maxLength = maxLength;
    // A client that sends no `reserve` cannot recover from a refusal in mid-answer, so it gets all its room now, or none.
    this.#firstTokens = Math.min(reserve ?? maxLength, maxLength);
    const usualMs = reserve === undefined ? 0 : reserveTimeoutMs;
    this.#firstTimeoutMs = Math.min(Math.ceil((allocTimeoutSeconds ?? usualMs / 1000) * 1000), MAX_RESERVE_TIMEOUT_MS);
    if (metadata.sessionId !== undefined) this.#takePushes(metadata);
  }

  /** Runs one step, pushes its output on, and returns the reply. */
  async step(request: StepRequest, pushed: boolean): Promise<Uint8Array> {
    const { served, main } = this.context;
    const { metadata, tokens, sequences, parents } = request;
    if (sequences !== this.#sequences) throw badMessage(`This session's batch is ${this.#sequences}, not ${sequences}`);
    this.followRoute(metadata, pushed);
    const { sinceMs, kept = false, priority } = metadata;
    if (sinceMs !== undefined && !pushed) main.setSeniority(this.session.id, { sinceMs, kept });

    const position = await this.advance(tokens, metadata.startFromPosition);
    const input = { hidden: request.hidden, position, sequences, parents };
    const hidden = tokens === 0 ? input.hidden : await this.run(input, { cost: sequences * tokens, priority });

    const size = tokens > 0 && served.logitsSize ? [1, served.logitsSize] : [tokens, served.hiddenSize];
    const output = fromFloat32(hidden, [sequences, ...size]);
    // A step whose id jumps is a replay of several, which the next node has had or would refuse.
    const { step = this.#nextStep } = metadata;
    // A batch is never pushed, because its `hypo_ids` would have to go with it.
    if (tokens > 0 && sequences === 1 && step === this.#nextStep) this.push(output, metadata, position);
    if (metadata.step !== undefined) this.#nextStep = step + 1;
    const ran: Metadata = pushed ? { copy: 'pushed', checksum: crc32(request.bytes, position) } : { copy: 'client' };
    return encodeResponse({ tensors: [output], metadata: encodeMetadata({ step: metadata.step, ...ran }) });
  }

  /** Gets room in the KV budget for a step, and returns the position of its first token. */
  async advance(tokens: number, position = this.#length): Promise<number> {
    if (position > this.#length) {
      throw badMessage(`"start_from_position" is ${position}, but the session has only ${this.#length} tokens`);
    }
    const length = position + tokens;
    if (length > this.#maxLength) {
      throw new SepalError('SESSION_FULL', `This step ends at token ${length}, past "max_length" (${this.#maxLength})`);
    }
    const { served, main, grants } = this.context;
    // A token takes a cell in every loaded block, whichever of them its session uses.
    const blockBytes = blockCacheBytes(served, Math.max(length, this.#firstTokens));
    const bytes = this.#sequences * sizeOf(served.blocks) * blockBytes;
    const granted = grants.bytesOf(this.#grant);
    if (granted === undefined || granted < bytes) {
      const timeoutMs = granted ? served.reserveTimeoutMs : this.#firstTimeoutMs;
      this.#grant = await main.askForRoom(this.session, bytes, timeoutMs);
    }
    this.#length = length;
    return position;
  }

  /** A busy node refuses a session's first step. Refusing a later one would throw its cache away, so that one waits. */
  async run(step: Omit<BlocksInput, keyof BlockRange>, options: RunOptions): Promise<Float32Array> {
    const { session, context } = this;
    const input: BlocksInput = { ...step, ...this.blocks, grant: this.#grant };
    for (let refusals = 1; ; refusals++) {
      try {
        const hidden = await session.run<Float32Array>(input, options);
        checkOutput(context.served, isFinite32(hidden));
        return hidden;
      } catch (error) {
        const { status, retryAfterMs = 0 } = error as SepalError;
        if (status !== 429 || input.position === 0) throw error;
        const pauseMs = Math.max(backoffMs(RETRY, refusals), Math.min(retryAfterMs, RETRY.maxMs));
        await sleep(pauseMs, undefined, { signal: session.signal });
      }
    }
  }

  /** Only the client chooses the route. It stands until the client gives another. */
  protected followRoute({ nextServers }: Metadata, pushed: boolean): void {
    if (!nextServers || pushed) return;
    const [server] = nextServers;
    if (server?.hop && server.start !== this.blocks.end) {
      throw badMessage(`The next server must start at block ${this.blocks.end}, not ${server.start}`);
    }
    this.nextHop = server?.hop && new NextHop(this.context, this.session.id, server);
  }

  protected push(output: Tensor, metadata: Metadata, position: number): void {
    this.nextHop?.push(output, metadata, position);
  }

  #takePushes(metadata: Metadata): void {
    try {
      this.session.claim(pushAddress(metadata, this.blocks));
    } catch (error) {
      if ((error as SepalError).code !== 'SESSION_EXISTS') throw error;
      throw new SepalError('SESSION_EXISTS', `Session "${metadata.sessionId}" is already open on this node`);
    }
  }
}

/** Replies to each of a session's steps, until a request without tensors. */
export async function* serveSteps(
  Kind: typeof InferenceSession,
  context: HandlerContext,
  session: HandlerSession,
): AsyncIterable<Uint8Array> {
  let inference: InferenceSession | undefined;
  for await (const { payload, pushed } of session) {
    const request = readStep(payload, context.served);
    if (!request) return;
    yield await (inference ??= new Kind(context, session, request)).step(request, pushed);
  }
}
