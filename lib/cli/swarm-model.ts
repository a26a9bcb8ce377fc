// Which model a command opens, from MODEL, the token, the swarm's nodes and what this machine has kept.
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { SepalError } from '../errors.js';
import type { Checkpoint, WeightType } from '../model/types.js';
import type { SharedModel } from '../swarm/invitation/index.js';
import type { ModelFlags } from './flags.js';
import type { Swarm } from './swarm.js';

/** For a relay's token, which names no model. */
async function askForModel({ network, kept }: Swarm): Promise<SharedModel | undefined> {
  const { modelAmong } = await import('../swarm/invitation/index.js');
  const { swarmStatus } = await import('../swarm/index.js');
  const before = kept.find(({ model }) => model)?.model;
  try {
    return modelAmong((await swarmStatus({ ...network, identity: undefined })).nodes) ?? before;
  } catch (error) {
    if (before) return before;
    throw error;
  }
}

export interface ModelChoice extends Pick<ModelFlags, 'revision'> {
  /** To open. */
  readonly name: string;
  /** To show, as in /v1/models. */
  readonly label: string;
  /** What the swarm is known to run. */
  readonly known: SharedModel | undefined;
}

/** A folder may have a quantisation after it. */
const isOnDisk = (name: string): boolean => existsSync(name) || existsSync(name.replace(/:[\w.-]+$/, ''));

/** `given` is MODEL, and `howToGive` says where this command takes it. */
export async function chooseModel(
  given: string | undefined,
  { revision }: ModelFlags,
  swarm: Swarm,
  howToGive: string,
): Promise<ModelChoice> {
  const refuse = (why: string): SepalError => new SepalError('INVALID_ARGUMENT', why);
  /** A folder of the same name as a model on the hub is opened in its place, and has no commit. */
  const byName = (name: string, known: SharedModel | undefined): ModelChoice => ({
    name,
    revision: revision ?? (known?.name === name && !isOnDisk(name) ? known.commit : undefined),
    label: name,
    known,
  });
  if (given !== undefined) {
    return byName(given, swarm.model ?? swarm.kept.find(({ model }) => model?.name === given)?.model);
  }
  if (!swarm.key) throw refuse('Give MODEL, or --join with a token, which names the model');
  const known = swarm.model ?? (await askForModel(swarm));
  if (!known) {
    throw new SepalError(
      'BLOCKS_MISSING',
      'This swarm has no model yet. Add one with `sepal serve MODEL --share --join TOKEN`',
    );
  }
  const { copy } =
    swarm.kept.find(
      ({ model, copy }) => copy && model?.name === known.name && model.commit === known.commit && isOnDisk(copy),
    ) ?? {};
  if (copy && revision === undefined) return { name: copy, label: known.name, known };
  const { isFetchable } = await import('../swarm/invitation/index.js');
  if (isFetchable(known)) return byName(known.name, known);
  throw refuse(
    `This swarm runs ${known.name} from its members' disks, so it cannot be downloaded. Copy it to this machine, and ${howToGive}`,
  );
}

/** The weights to load, and what this member's tokens will say of the model. */
export async function modelToShare(
  checkpoint: Checkpoint,
  { known }: ModelChoice,
  swarm: Swarm,
  flags: ModelFlags & { share?: boolean },
): Promise<{ weights: WeightType | undefined; model: SharedModel; copy: string | undefined }> {
  const { isFetchable, sharedModel } = await import('../swarm/invitation/index.js');
  const { commitOf } = await import('../swarm/model.js');
  // Whoever started the swarm gives all its flags again, so leaving one out there means the default.
  const isInvited = !flags.share || swarm.model !== undefined;
  const weights = flags.weights ?? (isInvited && !checkpoint.gguf ? known?.weights : undefined);
  const own = sharedModel({ model: checkpoint.name, commit: commitOf(checkpoint), weights });
  const copy = isFetchable(own) ? undefined : resolve(checkpoint.name);
  const model = { ...(copy && known ? known : own), weights: known && !flags.share ? known.weights : weights };
  return { weights, model, copy };
}
