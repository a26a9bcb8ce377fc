// Piscina's tasks for a PromptEncoder. A long prompt takes seconds, and on this thread it holds up no sequence's tokens.
import type { Answer } from '../../threads/control.js';
import { answer, callExport } from '../../threads/serve.js';
import { Guard } from '../engine/guard.js';
import { ggufVocabulary } from '../text/gguf.js';
import { loadTokenizer } from '../text/index.js';
import type { Vocabulary } from '../text/vocabulary.js';
import type { LoadTask, PromptTask } from './protocol.js';

let tokenizer: Awaited<ReturnType<typeof loadTokenizer>>;

/** The guard is held for one short text at a time, so the thread can be stopped within a prompt. */
async function nativeVocabulary({ checkpoint, table, guard: cells }: LoadTask): Promise<Vocabulary | undefined> {
  if (!table) return undefined;
  const guard = new Guard(cells);
  const { tokenize } = await guard.holdAsync(() => import('../engine/vocabulary.js'));
  return ggufVocabulary(checkpoint, table, (text) => guard.hold(() => tokenize(table.pointer, Buffer.from(text))));
}

async function load(task: LoadTask): Promise<void> {
  tokenizer = await loadTokenizer(task.checkpoint, await nativeVocabulary(task));
}

export default function run(task: PromptTask): Promise<Answer> {
  switch (task.kind) {
    case 'load':
      return answer(() => load(task), 'START_FAILED');
    case 'encode':
      return answer(() => tokenizer.encode(task.prompt, task.options), 'TASK_FAILED');
    case 'listTokens':
      return answer(() => tokenizer.listTokens(), 'TASK_FAILED');
    case 'probe':
      return answer(() => callExport(task.url, task.name, task.args));
  }
}
