// It must not import libllama until it holds the guard.
import { SepalError, toSepalError } from '../../errors.js';
import { packError } from '../../threads/clone.js';
import { Link } from '../../threads/link.js';
import { serveThread } from '../../threads/serve.js';
import { Guard } from '../engine/guard.js';
import { tokensOf } from '../text/gguf.js';
import { detokenizer, loadTokenizer } from '../text/index.js';
import type { ModelConfig } from '../types.js';
import type { OuterLayers } from './layers.js';
import { Ask, type HeadData, MAX_BATCH_ROWS, type Reply, type Request, type Token } from './protocol.js';
import { Sampler } from './sampler.js';

/** In place of the outer layers, where the blocks take token ids and give logits. */
const passThrough = ({ hiddenSize }: ModelConfig): Pick<OuterLayers, 'embed' | 'project'> => ({
  embed(ids) {
    const rows = new Float32Array(ids.length * hiddenSize);
    ids.forEach((id, row) => (rows[row * hiddenSize] = id));
    return rows;
  },
  project: (rows) => [...rows],
});

export default serveThread(async ({ checkpoint, table, head }: HeadData, end) => {
  const guard = new Guard(head?.handles.guard);
  const tokenizer = table ? detokenizer(tokensOf(table)) : await loadTokenizer(checkpoint);
  const layers = await guard.holdAsync(async () => {
    if (!head) return passThrough(checkpoint.config);
    const outer = new (await import('./layers.js')).OuterLayers(checkpoint.config, head);
    const { releaseThread } = await import('../engine/pages.js');
    guard.onClose(() => (outer[Symbol.dispose](), releaseThread()));
    return outer;
  });
  const sequences = new Map<number, { sampler: Sampler; decoder: ReturnType<typeof tokenizer.decoder> }>();
  /** At most one for each sequence. */
  const waiting: { request: number; sequence: number; hidden: Float32Array }[] = [];

  function answer(request: number, work: () => unknown): void {
    try {
      link.sendPacked({ kind: 'VALUE', request, value: work() });
    } catch (error) {
      link.send({ kind: 'ERROR', request, error: packError(toSepalError(error, 'TASK_FAILED')) });
    }
  }

  function choose(sequence: number, logits: Float32Array): Token {
    const state = sequences.get(sequence);
    if (!state) throw new SepalError('SESSION_CLOSED', 'The sequence has finished');
    const id = state.sampler.choose(logits);
    const isEnd = tokenizer.endTokenIds.includes(id);
    const text = isEnd ? '' : state.decoder.push(id);
    return { id, isEnd, text, name: tokenizer.nameOf(id), embedding: layers.embed([id]) };
  }

  function runBatch(): void {
    const batch = waiting.splice(0, MAX_BATCH_ROWS);
    if (waiting.length > 0) setImmediate(runBatch);
    let logits: Float32Array[] | undefined;
    guard.hold(() =>
      batch.forEach(({ request, sequence }, row) =>
        answer(request, () => choose(sequence, (logits ??= layers.project(batch.map(({ hidden }) => hidden)))[row]!)),
      ),
    );
  }

  const link: Link<Reply, Request> = new Link<Reply, Request>(end, ({ kind, request, sequence, value }) => {
    switch (kind) {
      case Ask.OPEN:
        return answer(request, () => {
          sequences.set(sequence, {
            sampler: new Sampler(value.sampling, value.promptIds, table?.suppressedIds),
            decoder: tokenizer.decoder(value.promptIds),
          });
        });
      case Ask.EMBED:
        return answer(request, () => guard.hold(() => layers.embed(value)));
      case Ask.NEXT:
        // Whatever else has arrived is read first, and shares the product.
        if (waiting.push({ request, sequence, hidden: value }) === 1) setImmediate(runBatch);
        return;
      case Ask.FINISH:
        return answer(request, () => {
          const state = sequences.get(sequence);
          sequences.delete(sequence);
          return state?.decoder.flush() ?? '';
        });
      case Ask.COUNT:
        return answer(request, () => sequences.size);
    }
  });
  return {};
});
