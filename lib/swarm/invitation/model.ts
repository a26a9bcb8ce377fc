// How members tell each other which model the swarm runs.
import { z } from 'zod';
import { WEIGHT_TYPES } from '../../weight-types.js';
import type { Announcement } from '../announcement.js';

export const sharedModelSchema = z.object({
  /** Of a model on somebody's disk, only the last part of its path. */
  name: z.string().regex(/^\P{Cc}{1,512}$/u),
  /** Only a model on the hub has one. */
  commit: z
    .string()
    .regex(/^[\da-f]{40}$/)
    .optional(),
  /** What nodes convert safetensors to, unless they are told otherwise. */
  weights: z.enum(WEIGHT_TYPES).optional(),
});

export type SharedModel = z.infer<typeof sharedModelSchema>;

/** Whether any machine can open it by its name. */
export const isFetchable = ({ name, commit }: SharedModel): boolean =>
  name === 'tiny' || (commit !== undefined && /^(\w[\w.-]*\/)?\w[\w.-]*(:[\w.-]+)?$/.test(name));

export function sharedModel({
  model,
  commit,
  weights,
}: Pick<Announcement, 'model' | 'commit' | 'weights'>): SharedModel {
  if (isFetchable({ name: model, commit })) return { name: model, commit, weights };
  return { name: `./${model.split(/[\\/]/).findLast(Boolean) ?? ''}`, weights };
}

/** What these nodes serve, by a name that any machine can open if one of them has it. */
export function modelAmong(members: readonly Announcement[]): SharedModel | undefined {
  const models = members.map(sharedModel);
  return models.find(isFetchable) ?? models[0];
}
