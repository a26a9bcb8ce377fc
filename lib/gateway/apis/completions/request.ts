// Reads the body of POST /v1/completions.
import { z } from 'zod';
import type { Checkpoint } from '../../../model/index.js';
import type { Prompt } from '../../question.js';
import type { Body } from '../api.js';
import { choicesFields, type ChoicesQuestion } from '../choices-reply.js';
import { bad, cacheScopeOf, lacking, readFields, readList, textOrList } from '../fields.js';
import { readOpenAiFormat } from '../json.js';
import { alternatives, MAX_CHOICES, readSampling, readStops, readTokenIds, tokenLimit } from '../sampling.js';

export interface CompletionQuestion extends ChoicesQuestion {
  readonly echo: boolean;
}

const fields = choicesFields.extend({
  prompt: textOrList,
  max_tokens: tokenLimit(0),
  max_completion_tokens: tokenLimit(0),
  echo: z.boolean().nullish(),
  // vLLM's. A text always gets the tokenizer's own, and token ids get none.
  add_special_tokens: z.boolean().nullish(),
  logprobs: z.preprocess((value) => (value === false ? null : value), alternatives.nullish()),
  // Some clients send these on every path. A raw prompt has no template that could make the model think.
  enable_thinking: z.literal(false).nullish(),
  think: z.literal(false).nullish(),
});

/** A string, token ids, or a list of either. */
function readPrompts(value: string | unknown[], checkpoint: Checkpoint): Prompt[] {
  function readPrompt(prompt: unknown, at: string): Prompt {
    const read = typeof prompt === 'string' ? prompt : readTokenIds(prompt, at, checkpoint);
    if (read.length === 0) throw bad(at, 'it is empty');
    return read;
  }
  const isOne = typeof value === 'string' || value.length === 0 || typeof value[0] === 'number';
  return isOne ? [readPrompt(value, 'prompt')] : readList(value, 'prompt', MAX_CHOICES, readPrompt);
}

export function readCompletion(body: Body, checkpoint: Checkpoint): CompletionQuestion {
  const given = readFields(fields, body);
  const prompts = readPrompts(given.prompt, checkpoint);
  const choicesPerPrompt = given.n ?? 1;
  if (prompts.length * choicesPerPrompt > MAX_CHOICES) {
    throw bad('n', `with ${prompts.length} prompts, it makes more than ${MAX_CHOICES} choices`);
  }
  if (given.add_special_tokens === false && prompts.some((prompt) => typeof prompt === 'string')) {
    throw lacking('add_special_tokens', false, 'Send the prompt as token ids');
  }
  const logprobs = given.logprobs ?? undefined;
  return {
    model: given.model,
    prompts,
    promptField: 'prompt',
    choicesPerPrompt,
    chat: {},
    toolChoice: 'auto',
    parallelCalls: true,
    json: readOpenAiFormat(given.response_format, 'response_format', 'nested')?.shape,
    options: {
      ...readSampling(given, checkpoint),
      maxTokens: given.max_completion_tokens ?? given.max_tokens ?? undefined,
      stop: readStops(given.stop, 'stop'),
      logprobs,
      promptLogprobs: given.echo ? logprobs : undefined,
    },
    cacheScope: cacheScopeOf(body),
    stream: given.stream ?? false,
    includeUsage: given.stream_options?.include_usage ?? false,
    echo: given.echo ?? false,
  };
}
