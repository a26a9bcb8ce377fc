// `rpc_forward` on a handler's thread. A call is a session: its steps are the request's parts, and its replies the answer's.
import { SepalError } from '../../../errors.js';
import type { HandlerSession } from '../../../pool/types.js';
import { ChunkedTensors, splitTensor } from '../../wire/chunks.js';
import { decodeRequest, encodeResponse, type ExpertRequest } from '../../wire/expert.js';
import { decodeMetadata } from '../../wire/metadata.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import { fromFloat32 } from '../../wire/tensor.js';
import type { HandlerContext } from '../../../swarm/node/handler/context.js';
import { InferenceSession } from './session.js';
import type { Served } from '../../../swarm/node/served.js';
import { readInputs } from './request.js';
import type { ForwardCall } from '../calls.js';

/** A first part has the size of the whole, so a request that cannot be served is refused before the rest comes. */
function declaredTokens({ tensors: [states] }: ExpertRequest, served: Served, maxBytes: number): number {
  const { hiddenSize, contextTokens } = served;
  if (!states) throw badMessage('A forward pass has hidden states and prompts');
  const [sequences = 0, tokens = 0, width] = states.size;
  if (states.size.length !== 3 || width !== hiddenSize) {
    throw badMessage(
      `Hidden states must have the size [batch, tokens, ${hiddenSize}], not [${states.size.join(', ')}]`,
    );
  }
  if (tokens > contextTokens) {
    const message = `The input has ${tokens} tokens, but this model's context is ${contextTokens}`;
    throw new SepalError('CONTEXT_EXCEEDED', message);
  }
  if (2 * sequences * tokens * hiddenSize > maxBytes) {
    throw new SepalError('PAYLOAD_TOO_LARGE', `A request may have ${maxBytes} bytes of tensors`);
  }
  return tokens;
}

export async function* serveForward(
  context: HandlerContext,
  session: HandlerSession,
  call: ForwardCall,
): AsyncIterable<Uint8Array> {
  const { served } = context;
  const { maxBytes, chunkBytes } = call;
  const parts = new ChunkedTensors(maxBytes);
  let first: ExpertRequest | undefined;
  let inference!: InferenceSession;
  for await (const { payload } of session) {
    const part = decodeRequest(payload);
    if (!first) {
      const tokens = declaredTokens(part, served, maxBytes);
      const metadata = { maxLength: tokens, reserve: tokens };
      inference = new InferenceSession(context, session, { uid: part.uid, metadata, sequences: 1 });
      // Before the rest is buffered, so that the budget limits how many calls can be. The sequences share the room in turn.
      await inference.advance(tokens);
    }
    first ??= part;
    for (const tensor of part.tensors) parts.add(tensor);
  }
  const [states, prompts, ...more] = parts.join();
  if (!first || !states || !prompts || more.length > 0)
    throw badMessage('A forward pass has hidden states and prompts');
  const { hidden, tokens, sequences } = readInputs(states, prompts, decodeMetadata(first.metadata), served);
  const values = hidden.length / sequences;
  for (let at = 0; at < hidden.length; at += values) {
    const input = { hidden: hidden.slice(at, at + values), position: 0 };
    hidden.set(await inference.run(input, tokens), at);
  }
  for (const chunk of splitTensor(fromFloat32(hidden, states.size), chunkBytes)) {
    yield encodeResponse({ tensors: [chunk] });
  }
}
