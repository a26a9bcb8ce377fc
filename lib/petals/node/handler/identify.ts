import { SepalError } from '../../../errors.js';
import type { FrameIdentity } from '../../../pool/types.js';
import { readBlocks, type Served } from '../../../swarm/node/served.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import { pushAddress, readStep } from './request.js';

/** Which session and step a push is for. Throws to refuse it. */
export function identifyPush(frame: Uint8Array, served: Served): FrameIdentity {
  // Checked whole, because a push that is queued uses up its step: a bad one must leave it to the client's copy.
  const request = readStep(frame, served);
  if (!request) throw badMessage('A push must hold a step');
  // A Python server pushes the `hypo_ids` of its session's first step, so a beam search would go wrong unnoticed.
  if (request.sequences > 1) throw new SepalError('PUSH_REFUSED', 'A batch is taken only from the client');
  const { sessionId, stepId } = request.metadata;
  if (stepId === undefined) throw badMessage('A push must have a step id');
  return { sessionId: pushAddress(sessionId, readBlocks(request.uid, served)), stepId };
}
