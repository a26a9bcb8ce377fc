// Prompts in the form that gives llama.cpp and Sepal the same work.
import type { Checkpoint } from 'sepal/model';
import { Tokenizer } from '../../lib/model/head/tokenizer.js';
import { TEXTS } from '../model/text.js';

/** Encodes a prompt, lets `change` choose the tokens, and spells those out, the special ones too. */
async function respell(
  model: Checkpoint,
  prompt: string,
  raw: boolean,
  change: (ids: number[]) => number[],
): Promise<string> {
  const tokenizer = await Tokenizer.start(model, {});
  try {
    const ids = change(await tokenizer.prompts.encode(prompt, { raw }, undefined));
    const decoder = tokenizer.detokenizer.decoder([]);
    return ids.map((id) => decoder.push(id) + tokenizer.detokenizer.nameOf(id)).join('');
  } finally {
    await tokenizer.close();
  }
}

/** The sample texts, repeated or cut to this many tokens. */
export const textOfLength = (model: Checkpoint, tokens: number): Promise<string> =>
  respell(model, TEXTS.join('\n'), true, (ids) => Array.from({ length: tokens }, (_, i) => ids[i % ids.length]!));

/** A message as the model reads it, through its chat template. */
export const templated = (model: Checkpoint, message: string): Promise<string> =>
  respell(model, message, false, (ids) => ids);
