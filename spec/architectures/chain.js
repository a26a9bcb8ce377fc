// Sepal's side of the comparison: tokens through embeddings, loaded slices and the head.
import { localBlocks } from '../model/support/local.js';

/** Logits are kept for this many tokens at the end of each step. A large vocabulary makes more too slow. */
const KEPT_ROWS = 8;

/** Calls `work` with each `[start, end]` loaded. */
export async function withLoaded(checkpoint, ranges, work) {
  const loaded = [];
  try {
    for (const [start, end] of ranges) loaded.push({ ...(await localBlocks(checkpoint, { start, end })), start, end });
    return work(loaded);
  } finally {
    for (const each of loaded) await each.close();
  }
}

/** One sequence, with a session on each stage. A stage is a loaded slice, whose `start` and `end` may be narrowed. */
export const openSequence = (stages, tokens) => ({
  hops: stages.map((stage) => ({ stage, session: stage.open() })),
  tokens,
  length: 0,
  /** By the token's position. */
  logits: new Map(),
});

function tokenRows(ids, hiddenSize) {
  const rows = new Float32Array(ids.length * hiddenSize);
  ids.forEach((id, row) => (rows[row * hiddenSize] = id));
  return rows;
}

/** Runs the tasks of one slice together, until all have finished. */
function runTogether(call, tasks) {
  for (let left = tasks; left.length > 0; left = left.filter((task) => task.left > 0)) call(...left);
  for (const { error } of tasks) if (error) throw error;
}

/**
 * Feeds each `[sequence, count]` its next tokens. Sequences share a batch wherever their next hops are on one slice.
 * `layers` is undefined for a model that runs only whole.
 */
export function advance({ config: { hiddenSize }, layers }, ...steps) {
  const flows = steps.map(([sequence, count]) => {
    const ids = sequence.tokens.slice(sequence.length, sequence.length + count);
    return { sequence, count, hops: [...sequence.hops], hidden: layers?.embed(ids) ?? tokenRows(ids, hiddenSize) };
  });
  for (let waiting = flows; waiting.length > 0; waiting = waiting.filter(({ hops }) => hops.length > 0)) {
    const { call, task } = waiting[0].hops[0].stage;
    const batch = waiting.filter(({ hops }) => hops[0].stage.call === call);
    const tasks = batch.map(({ hops, hidden, sequence }) => {
      const { stage, session } = hops.shift();
      return task(session, { hidden, position: sequence.length, start: stage.start, end: stage.end });
    });
    runTogether(call, tasks);
    batch.forEach((flow, index) => (flow.hidden = tasks[index].output));
  }
  for (const { sequence, count, hidden } of flows) {
    const kept = Math.min(count, KEPT_ROWS);
    const rowAt = (_, index) => hidden.subarray((count - kept + index) * hiddenSize).subarray(0, hiddenSize);
    const rows = layers ? layers.project(Array.from({ length: kept }, rowAt)) : [hidden];
    sequence.length += count;
    rows.forEach((row, index) => sequence.logits.set(sequence.length - rows.length + index, row.slice()));
  }
}
