import { readFile } from 'node:fs/promises';
import { Tokenizer } from '@huggingface/tokenizers';
import { SepalError, type ValueHandler } from 'sepal';
import type predict from './processor.js';

const MAX_TOKENS = 256;

let tokenizer: { encode(text: string): { ids: number[] } };

export async function setup(paths: string[]): Promise<void> {
  const [vocabulary, settings] = await Promise.all(paths.map(async (path) => JSON.parse(await readFile(path, 'utf8'))));
  tokenizer = new Tokenizer(vocabulary, settings);
}

function tokenize(text: string, index: number): number[] {
  const { ids } = tokenizer.encode(text);
  if (ids.length <= MAX_TOKENS) return ids;
  throw new SepalError('INVALID_ARGUMENT', `Text ${index} has ${ids.length} tokens, and the limit is ${MAX_TOKENS}`);
}

/** Each text is a task of its own, so that the processor can batch it with those of other requests. */
const handler: ValueHandler<string[], number[][], unknown, unknown, typeof predict> = async function* (session) {
  for await (const { payload: texts } of session) {
    yield await Promise.all(texts.map(tokenize).map((ids) => session.run(ids, { cost: ids.length })));
  }
};

export default handler;
