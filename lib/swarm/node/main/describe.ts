// What a node says of itself, to peers and in its log.
import { SepalError } from '../../../errors.js';
import type { Checkpoint } from '../../../model/index.js';
import { VERSION } from '../../../version.js';
import { type Announcement, type Member, toExtras } from '../../announcement.js';
import type { Logger } from '../../log.js';
import { commitOf } from '../../model.js';
import { cacheSizes, showContext, tokensThatFit } from '../../rules/context.js';
import { showRanges, sizeOf } from '../../rules/ranges.js';
import { coverage } from '../../rules/routing.js';
import { encodeInfo } from '../../wire/info.js';
import { prefixOf } from '../../wire/prefix.js';
import { readBlocks, type Served } from '../served.js';
import type { NodeSettings } from './options.js';

/** The part of an announcement that changes as a node loads, drains and moves. */
export type Place = Pick<Announcement, 'state' | 'blocks' | 'next' | 'throughput'>;

export function announcementOf(
  { options, limits, checkpoint }: NodeSettings,
  place: Place,
  usedKvBytes: number,
): Announcement {
  const { name: model, identity, config } = checkpoint;
  return {
    ...place,
    model,
    identity,
    commit: commitOf(checkpoint),
    weights: options.weights,
    modelBlocks: config.blocks,
    prefix: prefixOf(model, options.dhtPrefix),
    pinned: options.blocks !== undefined,
    ...(limits.capacity && { capacity: limits.capacity }),
    ...(limits.speed && { speed: limits.speed }),
    freeKvBytes: limits.kvBudgetBytes - usedKvBytes,
    kvBudgetBytes: limits.kvBudgetBytes,
    modelContextTokens: config.contextTokens,
    ...cacheSizes(config, options.weights),
  };
}

/** The reply to `rpc_info`. A request that names blocks also gets their schemas, if they are served. */
export function infoOf(uid: string, announcement: Announcement, served: Served | undefined): Uint8Array {
  if (uid && !served) throw new SepalError('BLOCKS_NOT_SERVED', 'This node has not loaded its blocks yet');
  if (uid) readBlocks(uid, served!);
  return encodeInfo({
    version: `sepal ${VERSION}`,
    cacheTokensAvailable: Math.floor(announcement.freeKvBytes / announcement.kvBytes),
    hiddenSize: uid ? served!.hiddenSize : undefined,
    extras: toExtras(announcement),
  });
}

export function logServing(
  logger: Logger,
  { config }: Checkpoint,
  self: Announcement,
  members: readonly Member[],
): void {
  const blocks = self.blocks!;
  const { contextTokens: modelTokens, blocks: modelBlocks } = config;
  const contextTokens = Math.min(modelTokens, tokensThatFit(self, sizeOf(blocks)));
  const context = coverage([self, ...members], modelBlocks).includes(0)
    ? `They have room for ${contextTokens} tokens`
    : showContext(contextTokens, modelTokens);
  logger.info(
    { blocks: showRanges(blocks), throughput: Math.round(self.throughput ?? 0), contextTokens },
    `Serving blocks ${showRanges(blocks)}. ${context}`,
  );
}
