// Turns a question into what the swarm is asked: token ids, and the options that hold the answer to its form.
import { createHash } from 'node:crypto';
import { messageOf, SepalError } from '../errors.js';
import { compileGrammar, grammarBytes } from '../model/grammar/index.js';
import type { ChatOptions } from '../model/index.js';
import { ReplyParser, replyRules } from '../model/reply/index.js';
import { sum } from '../sum.js';
import type { EncodedPrompt, GenerateOptions, SwarmClient } from '../swarm/index.js';
import { bad } from './apis/fields.js';
import { FieldError, httpStatus } from './errors.js';
import { type Question, templateOptions, TOKEN_BYTES } from './question.js';

/** In one request, with the alternatives. Each takes about 200 bytes until the response has been written. */
const MAX_LOGPROBS = 2 ** 20;

export interface Plan {
  readonly prompts: readonly EncodedPrompt[];
  /** What it holds beside its question. */
  readonly bytes: number;
  /** For the choice with this number among those of its prompt. */
  options(nth: number): GenerateOptions;
  parser(): ReplyParser;
}

const isRefusal = (error: unknown): error is SepalError => error instanceof SepalError && httpStatus(error) === 400;

const naming = (error: unknown, field: string): unknown =>
  isRefusal(error) ? new FieldError(error.code, field, error.message) : error;

/** The tokenizer does not say which option it refused. So each is added to a short prompt, until that fails alike. */
async function blame(client: SwarmClient, question: Question, error: unknown, signal: AbortSignal): Promise<unknown> {
  const { promptField, effortField } = question;
  if (!isRefusal(error) || error.code !== 'INVALID_ARGUMENT' || !effortField) return naming(error, promptField);
  const { reasoningEffort, templateVariables, tools } = templateOptions(question);
  const suspects: [field: string, ChatOptions][] = [
    [promptField, {}],
    [effortField, { reasoningEffort }],
    ['chat_template_kwargs', { reasoningEffort, templateVariables }],
    ['tools', { reasoningEffort, templateVariables, tools }],
  ];
  for (const [field, options] of suspects) {
    const outcome = await client.encode('a', { ...options, signal }).catch(messageOf);
    if (outcome === error.message) return bad(field, error.message);
  }
  return naming(error, promptField);
}

/** Throws if a prompt leaves no room in the context. */
export async function encodePrompts(
  client: SwarmClient,
  question: Question,
  signal: AbortSignal,
): Promise<EncodedPrompt[]> {
  const encoded: EncodedPrompt[] = [];
  try {
    for (const prompt of question.prompts) {
      encoded.push(
        await client.encode(prompt, { ...templateOptions(question), raw: typeof prompt === 'string', signal }),
      );
    }
  } catch (error) {
    throw await blame(client, question, error, signal);
  }
  return encoded;
}

/** Of a question with one prompt, which may be past the context. */
export async function countTokens(client: SwarmClient, question: Question, signal: AbortSignal): Promise<number> {
  try {
    return await client.countTokens(question.prompts[0]!, { ...templateOptions(question), signal });
  } catch (error) {
    throw await blame(client, question, error, signal);
  }
}

/** Log-probabilities are kept until the end, so their number limits the answer's length. */
function maxTokensOf({ options, choicesPerPrompt }: Question, prompts: readonly EncodedPrompt[]): number | undefined {
  const { logprobs, promptLogprobs, maxTokens } = options;
  if (logprobs === undefined) return maxTokens;
  const scored = promptLogprobs === undefined ? 0 : sum(prompts.map(({ ids }) => ids.length));
  const room = Math.floor((MAX_LOGPROBS / (logprobs + 1) / choicesPerPrompt - scored) / prompts.length);
  if (room >= 1) return Math.min(room, maxTokens ?? room);
  const message = `The request asks for more than ${MAX_LOGPROBS} log-probabilities. Send fewer prompts at once`;
  throw new FieldError('INVALID_ARGUMENT', 'logprobs', message);
}

/** Choices of one prompt must differ, and the first is the answer that the seed gives alone. */
const seedOf = (seed: number | undefined, nth: number): number | undefined =>
  seed === undefined || nth === 0 ? seed : createHash('sha256').update(`${seed} ${nth}`).digest().readUIntBE(0, 6);

export function planOf(question: Question, prompts: readonly EncodedPrompt[]): Plan {
  const { chat, toolChoice, parallelCalls, json } = question;
  // Only raw prompts come several at a time, and they all have one format.
  const format = prompts[0]!.reply;
  const wanted = { tools: chat.tools ?? [], toolChoice, parallelCalls, json };
  const options: GenerateOptions = { ...question.options, maxTokens: maxTokensOf(question, prompts) };
  try {
    const { shape, shownTokens } = replyRules(format, wanted);
    Object.assign(options, { shownTokens, grammar: shape === undefined ? undefined : compileGrammar(shape) });
  } catch (error) {
    const mayBeOfTools = wanted.tools.length > 0 && format.start !== 'text';
    const isOfJson = json && (!mayBeOfTools || messageOf(error).includes(json.label));
    throw naming(error, isOfJson ? json.label : 'tools');
  }
  const idBytes = TOKEN_BYTES * sum(prompts.map(({ ids }) => ids.length));
  return {
    prompts,
    bytes: idBytes + (options.grammar ? grammarBytes(options.grammar) : 0),
    options: (nth) => ({ ...options, seed: seedOf(options.seed, nth) }),
    parser: () => new ReplyParser(format, wanted),
  };
}
