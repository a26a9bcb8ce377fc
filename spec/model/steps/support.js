// A node's processor on the spec's own thread, where the spec chooses every batch.
import { BlockSessions } from '#lib/model/blocks/sessions.js';
import { stepsProcessor } from '#lib/model/steps/load.js';
import { StepSessions } from '#lib/model/steps/sessions.js';
import { device } from '../support/blocks.js';

export const weightsOf = ({ gguf }) => (gguf ? undefined : 'f32');

export async function loadSteps(checkpoint, { draft, ...options } = {}) {
  const loaded = await stepsProcessor(checkpoint, {
    ...{ start: 0, end: checkpoint.config.blocks, threads: 1, budgetBytes: 2 ** 30, device, ...options },
    weights: weightsOf(checkpoint),
    draft: draft && { checkpoint: draft, weights: weightsOf(draft) },
  });
  const life = await loaded.processor.beforeStart({ index: 0 });
  const close = () => (loaded.processor.afterExit({ index: 0, data: life }), loaded.dispose());
  return { ...loaded, life, close };
}

export async function localSteps(checkpoint, options) {
  const { processor, life, draftCacheTokens, close } = await loadSteps(checkpoint, options);
  const blocks = new BlockSessions(life, processor.data);
  const sessions = new StepSessions(blocks, processor.data, life.steps);
  let opened = 0;
  const open = (grant) => ({ number: ++opened, reservedBytes: 2 ** 30, grant });

  /** One call, with a step for each session. Each gets its `output` or its `error`. */
  function call(...steps) {
    const tasks = steps.map(([session]) => {
      const task = {
        session,
        fail: (error) => (task.error = error),
        emit: ([part]) => (task.part = part),
        suspend() {},
      };
      return task;
    });
    const { start, end } = processor.data;
    const inputs = steps.map(([{ grant }, step]) => ({ step, start, end, grant, untilLength: 4096 }));
    return sessions.predict(inputs, tasks).map((output, i) => ({
      output: output ?? (tasks[i].part && { ...tasks[i].part, next: tasks[i].state.next }),
      error: tasks[i].error,
    }));
  }

  const release = (session) => sessions.release(session);
  return {
    open,
    call,
    release,
    draftCacheTokens,
    close: () => (sessions[Symbol.dispose](), blocks[Symbol.dispose](), close()),
  };
}

export function promptStep(tokens, drafts = false) {
  const answer = { sampling: {}, promptTokens: tokens.length, endIds: [], suppressedIds: [], drafts };
  return { position: 0, tokens, sampled: 1, tokenMs: 0, answer };
}
