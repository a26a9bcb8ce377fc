import type { FrameIdentity } from '../../../pool/types.js';
import { peekMetadata } from '../../wire/metadata.js';
import { badMessage } from '../../../swarm/wire/protobuf.js';
import type { Served } from '../../../swarm/node/served.js';
import { pushAddress, readBlocks, readStep, type StepRequest } from './request.js';

/** Which step a frame holds, and for a push, which session it is for. `checkWithoutToken` throws to refuse a push. */
export function identifyFrame(
  frame: Uint8Array,
  pushed: boolean,
  served: Served,
  checkWithoutToken: (push: StepRequest) => void,
): FrameIdentity {
  if (!pushed) {
    const { step, stepId } = peekMetadata(frame);
    return { stepId: step ?? stepId };
  }
  // Checked whole, because a push that is queued uses up its step: a bad one must leave it to the client's copy.
  const request = readStep(frame, served);
  if (!request) throw badMessage('A push must hold a step');
  const { metadata, uid } = request;
  const stepId = metadata.step ?? metadata.stepId;
  if (metadata.token === undefined) checkWithoutToken(request);
  if (stepId === undefined) throw badMessage('A push must have a step id');
  // The node before may know the model by another name. The token shows that the push is meant for here.
  const prefix = metadata.token === undefined ? served.prefix : uid.slice(0, uid.indexOf('.'));
  return { sessionId: pushAddress(metadata, readBlocks(uid, { prefix, blocks: served.blocks })), stepId };
}
