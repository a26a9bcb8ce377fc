// Turns the options that steer an answer's tokens into what the last node is told.
import { randomInt } from 'node:crypto';
import { invalid, SepalError, show } from '../../errors.js';
import { isObject } from '../../model/checkpoint/files.js';
import { type Grammar, grammarSchema } from '../../model/grammar/grammar.js';
import type { Tokenizer } from '../../model/head/tokenizer.js';
import { MAX_ALTERNATIVES } from '../../model/logprobs.js';
import { checkInteger } from '../../model/options.js';
import { checkSampling, SAMPLING_RULES, type SamplingOptions } from '../../model/sampling.js';
import type { AnswerSettings } from '../../model/steps/step.js';
import { MAX_BIAS, MAX_BIASED_TOKENS, MAX_NAME_LENGTH, MAX_SHOWN_TOKENS } from '../wire/ring.js';

export interface SteeringOptions extends SamplingOptions {
  /** From `compileGrammar`. The answer ends by itself only where it is complete. */
  grammar?: Grammar | undefined;
  /** Names of up to 64 special tokens that the text shows, and the grammar sees. End-of-text tokens are never shown. */
  shownTokens?: readonly string[] | undefined;
  /** By token id, for up to 4,096 tokens: what is added to its logit, from -100 to 100. */
  logitBias?: Readonly<Record<number, number>> | undefined;
  /** Up to 256 tokens that end the answer as an end-of-text token does. */
  stopTokenIds?: readonly number[] | undefined;
  /**
   * Fills `logprobs`, with 0 to 20 alternatives for each token. They are the model's own, before any sampling option.
   */
  logprobs?: number | undefined;
  /** Fills `promptLogprobs` likewise. The whole prompt is then read, and no cache is reused or kept. */
  promptLogprobs?: number | undefined;
}

export const STEERING_OPTIONS = [
  ...Object.keys(SAMPLING_RULES),
  ...['grammar', 'shownTokens', 'logitBias', 'stopTokenIds', 'logprobs', 'promptLogprobs'],
];

export const MAX_STOP_TOKENS = 256;

export function checkIds(name: string, ids: readonly unknown[], vocabSize: number): void {
  const at = ids.findIndex((id) => !(Number.isInteger(id) && (id as number) >= 0 && (id as number) < vocabSize));
  if (at >= 0) throw invalid(`${name}[${at}]`, `a token's id, from 0 to ${vocabSize - 1}`, ids[at]);
}

function checkList(name: string, list: unknown, most: number): void {
  if (!Array.isArray(list) || list.length > most) throw invalid(name, `a list of up to ${most}`, list);
}

function readBias(bias: unknown, vocabSize: number): [number, number][] {
  const entries = isObject(bias) && !(bias instanceof Map) ? Object.entries(bias) : undefined;
  if (!entries || entries.length > MAX_BIASED_TOKENS) {
    throw invalid('logitBias', `an object with up to ${MAX_BIASED_TOKENS} token ids as its keys`, bias);
  }
  return entries.map(([key, amount]) => {
    checkInteger("A key of logitBias, a token's id,", /^\d+$/.test(key) ? Number(key) : key, 0, vocabSize - 1);
    if (typeof amount === 'number' && Math.abs(amount) <= MAX_BIAS) return [Number(key), amount];
    throw invalid(`logitBias[${key}]`, `a number from -${MAX_BIAS} to ${MAX_BIAS}`, amount);
  });
}

function checkGrammar(grammar: unknown): void {
  if (grammarSchema.safeParse(grammar).success) return;
  throw new SepalError('INVALID_ARGUMENT', `grammar must be what compileGrammar returns, not ${show(grammar)}`);
}

/** Throws for an option that is wrong, or names a token that the model lacks. */
export function readSettings(
  options: SteeringOptions,
  { detokenizer, suppressedIds }: Tokenizer,
  vocabSize: number,
): Omit<AnswerSettings, 'promptTokens' | 'drafts'> {
  const { grammar, shownTokens = [], logitBias, stopTokenIds = [], logprobs, promptLogprobs, seed } = options;
  for (const [name, count] of Object.entries({ logprobs, promptLogprobs })) {
    if (count !== undefined) checkInteger(name, count, 0, MAX_ALTERNATIVES);
  }
  if (grammar !== undefined) checkGrammar(grammar);
  checkList('stopTokenIds', stopTokenIds, MAX_STOP_TOKENS);
  checkIds('stopTokenIds', stopTokenIds, vocabSize);
  checkList('shownTokens', shownTokens, MAX_SHOWN_TOKENS);
  if (!shownTokens.every((name) => typeof name === 'string' && name.length <= MAX_NAME_LENGTH)) {
    throw invalid('shownTokens', `names of up to ${MAX_NAME_LENGTH} characters`, shownTokens);
  }
  const shown = detokenizer.find(shownTokens).filter(([id]) => id < vocabSize);
  return {
    sampling: { ...checkSampling(options), seed: seed ?? randomInt(2 ** 47) },
    endIds: [...detokenizer.endTokenIds, ...stopTokenIds],
    suppressedIds,
    grammar,
    shown: shown.length > 0 ? shown : undefined,
    bias: logitBias === undefined ? undefined : readBias(logitBias, vocabSize),
    logprobs,
  };
}
