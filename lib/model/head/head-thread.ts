// It must not import libllama until it holds the guard.
import { SepalError, toSepalError } from '../../errors.js';
import { packError } from '../../threads/clone.js';
import { serveThread } from '../../threads/serve.js';
import { Guard } from '../engine/guard.js';
import type { TokenBytes } from '../grammar/match/constraint.js';
import type { TokenLogprob } from '../logprobs.js';
import { tokensOf } from '../text/vocabulary.js';
import { detokenizer, loadTokenizer } from '../text/index.js';
import type { ModelConfig } from '../types.js';
import { type HeadControl, type HeadData, idRows, type Token } from './protocol.js';
import { Sampler } from './sampler.js';
import { scoreRows } from './scores.js';

interface OuterLayers {
  embed(ids: readonly number[]): Float32Array;
  project(rows: readonly Float32Array[]): Float32Array[];
}

/** In place of the outer layers, where the blocks take token ids and give logits. */
const passThrough = ({ hiddenSize }: ModelConfig): OuterLayers => ({
  embed: (ids) => idRows(ids, hiddenSize),
  project: (rows) => [...rows],
});

export default serveThread(async ({ checkpoint, table, head }: HeadData): Promise<HeadControl> => {
  const guard = new Guard(head?.handles.guard);
  const loaded = table ? undefined : await loadTokenizer(checkpoint);
  const tokenizer = loaded ?? detokenizer(tokensOf(table!));
  let tokenBytes: TokenBytes | undefined = table;
  const layers = await guard.holdAsync(async (): Promise<OuterLayers> => {
    if (!head) return passThrough(checkpoint.config);
    const { Embeddings, OutputHead } = await import('./layers.js');
    const [embeddings, output] = [new Embeddings(checkpoint.config, head.embeddings), new OutputHead(head.handles)];
    const { releaseThread } = await import('../engine/pages.js');
    guard.onClose(() => (output[Symbol.dispose](), releaseThread()));
    return { embed: (ids) => embeddings.rowsOf(ids), project: (rows) => output.project(rows) };
  });
  const sequences = new Map<number, { sampler: Sampler; decoder: ReturnType<typeof tokenizer.decoder> }>();

  function choose(sequence: number, logits: Float32Array): Token {
    const state = sequences.get(sequence);
    if (!state) throw new SepalError('SESSION_CLOSED', 'The sequence has finished');
    const logprobs: TokenLogprob[] = [];
    const id = state.sampler.choose(logits, logprobs);
    const isEnd = tokenizer.endTokenIds.includes(id);
    const text = isEnd ? '' : state.decoder.push(id);
    return {
      id,
      isEnd,
      text,
      name: tokenizer.nameOf(id),
      embedding: layers.embed([id]),
      ...(logprobs.length > 0 && { logprobs }),
    };
  }

  /** Runs `work` under the guard, and gives what it throws the code of a failed task. */
  function compute<Result>(work: () => Result): Result {
    try {
      return guard.hold(work);
    } catch (error) {
      throw toSepalError(error, 'TASK_FAILED');
    }
  }

  return {
    open(sequence, ids, settings) {
      const all = { suppressedIds: table?.suppressedIds, ...settings };
      const sampler = Sampler.resume(all, ids, () => (tokenBytes ??= loaded!.listTokens()));
      sequences.set(sequence, { sampler, decoder: tokenizer.decoder(ids) });
    },
    score: (hidden, scoring) =>
      compute(() => scoreRows(hidden, checkpoint.config.hiddenSize, scoring, (rows) => layers.project(rows))),
    embed: (ids) => compute(() => layers.embed(ids)),
    choose: (rows) =>
      compute(() => {
        const logits = layers.project(rows.map(({ hidden }) => hidden));
        return rows.map(({ sequence }, i) => {
          try {
            return choose(sequence, logits[i]!);
          } catch (error) {
            return { error: packError(toSepalError(error, 'TASK_FAILED')) };
          }
        });
      }),
    finish(sequence) {
      const state = sequences.get(sequence);
      sequences.delete(sequence);
      return state?.decoder.flush() ?? '';
    },
    countSequences: () => sequences.size,
  };
});
