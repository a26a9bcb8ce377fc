// Whether one model can draft for another. It fetches tokenizers, and no weights.
import { SepalError, show } from '../../../errors.js';
import { fetchTokenizer, hasTokenizer } from '../../text/fetch.js';
import { loadTokenizer } from '../../text/index.js';
import { tokensOf, type TokenTable } from '../../text/vocabulary.js';
import type { Checkpoint, FetchOptions } from '../../types.js';

async function tokenTable(checkpoint: Checkpoint, options: FetchOptions): Promise<TokenTable> {
  const native = await fetchTokenizer(checkpoint, options);
  // Its texts are not in native memory.
  native?.free();
  return native?.table ?? (await loadTokenizer(checkpoint)).listTokens();
}

/** Models of one family may differ in their special tokens, and in the unused rows that follow the last token. */
async function vocabularyDifference(model: Checkpoint, draft: Checkpoint, options: FetchOptions): Promise<string> {
  const [size, draftSize] = [model.config.vocabSize, draft.config.vocabSize];
  const sizes = size === draftSize ? '' : `it has ${draftSize} tokens, not ${size}`;
  if ([model, draft].some(({ gguf }) => gguf && !hasTokenizer(gguf))) return sizes;
  const tables = [tokensOf(await tokenTable(model, options)), tokensOf(await tokenTable(draft, options))];
  for (let id = 0; id < Math.max(size, draftSize); id++) {
    const [text, draftText] = tables.map(({ bytesOf }) => bytesOf(id)) as [Uint8Array, Uint8Array];
    if (id >= Math.min(size, draftSize) && text.length + draftText.length > 0) return sizes;
    if (text.length === 0 || draftText.length === 0 || Buffer.compare(text, draftText) === 0) continue;
    return `its token ${id} is ${show(Buffer.from(draftText).toString())}, not ${show(Buffer.from(text).toString())}`;
  }
  return '';
}

export async function checkDraft(model: Checkpoint, draft: Checkpoint, options: FetchOptions): Promise<void> {
  const refusal = (cause: string): SepalError =>
    new SepalError('INVALID_ARGUMENT', `${draft.name} cannot draft for ${model.name}: ${cause}`);
  const recurrent = [model, draft].find(({ config }) => config.stateBytes > 0);
  if (recurrent) throw refusal(`${recurrent.name} has a recurrent state, which cannot be rewound after a wrong draft`);
  const difference = await vocabularyDifference(model, draft, options);
  if (difference) throw refusal(`they must have the same vocabulary, but ${difference}`);
}
