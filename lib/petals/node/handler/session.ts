import { SepalError } from '../../../errors.js';
import type { BlocksInput } from '../../../model/index.js';
import type { HandlerSession } from '../../../pool/types.js';
import type { HandlerContext } from '../../../swarm/node/handler/context.js';
import { SessionRoom, whenAdmitted } from '../../../swarm/node/handler/room.js';
import { checkOutput, isFinite32 } from '../../../swarm/node/output.js';
import { readBlocks, type Served } from '../../../swarm/node/served.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import { type BlockRange, formatUids } from '../../../swarm/wire/uids.js';
import { encodeRequest, encodeResponse } from '../../wire/expert.js';
import { encodeMetadata, type NextServer } from '../../wire/metadata.js';
import { fromFloat32, NO_HYPO_IDS, NO_PROMPTS, type Tensor } from '../../wire/tensor.js';
import { packPush } from '../calls.js';
import { pushAddress, readStep, type StepRequest } from './request.js';

const MAX_RESERVE_TIMEOUT_MS = 600_000;

/** What a session's first request fixes. */
type Opening = Pick<StepRequest, 'uid' | 'metadata' | 'sequences'>;

/** All that a node's handler knows of a session of hidden states. */
export class InferenceSession {
  readonly #served: Served;
  readonly #session: HandlerSession;
  readonly #room: SessionRoom;
  readonly #blocks: BlockRange;
  readonly #sequences: number;
  readonly #maxLength: number;
  readonly #priority: number | undefined;
  readonly #firstTokens: number;
  readonly #firstTimeoutMs: number;
  /** The tokens in its cache. */
  #length = 0;
  /** Where its outputs are pushed, and on from there. It stands until a step names another. */
  #route: readonly NextServer[] = [];

  constructor(context: HandlerContext, session: HandlerSession, { uid, metadata, sequences }: Opening) {
    const { contextTokens, reserveTimeoutMs } = context.served;
    const { sessionId, maxLength, reserve, allocTimeoutSeconds } = metadata;
    this.#served = context.served;
    this.#session = session;
    this.#room = new SessionRoom(context, session);
    this.#blocks = readBlocks(uid, context.served);
    if (maxLength === undefined) throw badMessage('The first request must have "max_length" in its metadata');
    if (maxLength > contextTokens) {
      throw badMessage(`"max_length" is ${maxLength}, but this model's context is ${contextTokens} tokens`);
    }
    this.#sequences = sequences;
    this.#maxLength = maxLength;
    this.#priority = metadata.priority;
    // A client that sends no `reserve` cannot recover from a refusal in mid-answer, so it gets all its room now, or none.
    this.#firstTokens = Math.min(reserve ?? maxLength, maxLength);
    const usualMs = reserve === undefined ? 0 : reserveTimeoutMs;
    this.#firstTimeoutMs = Math.min(Math.ceil((allocTimeoutSeconds ?? usualMs / 1000) * 1000), MAX_RESERVE_TIMEOUT_MS);
    if (sessionId !== undefined) this.#takePushes(sessionId);
  }

  /** Runs one step. Yields the push of its output, if there is one, and then the reply. */
  async *step(request: StepRequest, pushed: boolean): AsyncIterable<Uint8Array> {
    const { metadata, tokens, sequences, parents } = request;
    const { nextServers, stepId } = metadata;
    if (sequences !== this.#sequences) throw badMessage(`This session's batch is ${this.#sequences}, not ${sequences}`);
    // Petals' client names the route only in its later steps, and those may all come as pushes first. If it runs a
    // slice of the model, it counts the route's blocks from the slice's start, and the route is of no use.
    if (nextServers) this.#route = nextServers[0]?.start === this.#blocks.end ? nextServers : [];

    const position = await this.advance(tokens, metadata.startFromPosition);
    const input = { hidden: request.hidden, position, sequences, parents };
    const hidden = tokens === 0 ? input.hidden : await this.run(input, sequences * tokens);

    const output = fromFloat32(hidden, [sequences, tokens, this.#served.hiddenSize]);
    // Without a `step_id`, the next server would run both copies. A batch's `hypo_ids` would have to go with it.
    const mayPush = stepId !== undefined && tokens > 0 && sequences === 1;
    if (mayPush && this.#route.length > 0) yield this.#pushOf(output, stepId, position);
    yield encodeResponse({ tensors: [output], metadata: encodeMetadata({ copy: pushed ? 'pushed' : 'client' }) });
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
    const timeoutMs = this.#room.grant === undefined ? this.#firstTimeoutMs : undefined;
    await this.#room.growTo(Math.max(length, this.#firstTokens), timeoutMs, this.#sequences);
    this.#length = length;
    return position;
  }

  /** Only after `advance` has made room for it. */
  async run(step: Omit<BlocksInput, keyof BlockRange>, cost: number): Promise<Float32Array> {
    const session = this.#session;
    const input: BlocksInput = { ...step, ...this.#blocks, grant: this.#room.grant };
    const submit = (): Promise<Float32Array> => session.run(input, { cost, priority: this.#priority });
    const hidden = await whenAdmitted(input.position, session.signal, submit);
    checkOutput(this.#served, isFinite32(hidden));
    return hidden;
  }

  #pushOf(output: Tensor, stepId: string, startFromPosition: number): Uint8Array {
    const [server, ...rest] = this.#route as [NextServer, ...NextServer[]];
    // An empty list would replace the route that the next server has from the client.
    const nextServers = rest.length > 0 ? rest : undefined;
    const request = encodeRequest({
      uid: formatUids(this.#served.prefix, server),
      tensors: [output, NO_PROMPTS, NO_HYPO_IDS],
      metadata: encodeMetadata({ sessionId: server.sessionId, stepId, nextServers, startFromPosition, pushed: true }),
    });
    return packPush({ peerId: server.peerId, request });
  }

  #takePushes(sessionId: string): void {
    try {
      this.#session.claim(pushAddress(sessionId, this.#blocks));
    } catch (error) {
      if ((error as SepalError).code !== 'SESSION_EXISTS') throw error;
      throw new SepalError('SESSION_EXISTS', `Session "${sessionId}" is already open on this node`);
    }
  }
}

/** Replies to each of a session's steps, until a request without tensors. */
export async function* serveInference(context: HandlerContext, session: HandlerSession): AsyncIterable<Uint8Array> {
  let inference: InferenceSession | undefined;
  for await (const { payload, pushed } of session) {
    const request = readStep(payload, context.served);
    if (!request) return;
    yield* (inference ??= new InferenceSession(context, session, request)).step(request, pushed);
  }
}
