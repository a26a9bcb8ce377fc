// What chat and completions share: a list of choices, streamed as chunks of the same shape.
import { z } from 'zod';
import type { SepalError } from '../../errors.js';
import { sum } from '../../sum.js';
import type { Answer } from '../answer.js';
import type { AnswerEvent, Choice } from '../choice.js';
import { errorBody } from '../errors.js';
import type { Question } from '../question.js';
import { type Reply, type ServerEvent, unixSeconds } from './api.js';
import { list, object } from './fields.js';
import { commonFields, MAX_CHOICES } from './sampling.js';

export const choicesFields = commonFields.extend({
  n: z.int().min(1).max(MAX_CHOICES).nullish(),
  stop: z.union([z.string(), list], 'expected a string or a list of strings').nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  response_format: object.nullish(),
});

export interface ChoicesQuestion extends Question {
  readonly includeUsage: boolean;
}

/** How one of the two APIs writes a choice, less its index and its reason. */
export interface ChoiceWriter {
  readonly objectName: string;
  readonly chunkName: string;
  whole(choice: Choice): object;
  /** The first chunk's, with no text. */
  readonly empty: object;
  /** Undefined for an event that needs no chunk. */
  next(event: AnswerEvent): object | undefined;
}

const reasonOf = ({ finishReason }: Choice): string => (finishReason === 'calls' ? 'tool_calls' : finishReason!);

function usageOf({ progress, choices }: Answer): object {
  const reasoningTokens = sum(choices.map((choice) => choice.reasoningTokens));
  return {
    prompt_tokens: progress.promptTokens,
    completion_tokens: progress.completionTokens,
    total_tokens: progress.promptTokens + progress.completionTokens,
    prompt_tokens_details: { cached_tokens: progress.reusedTokens },
    completion_tokens_details: reasoningTokens > 0 ? { reasoning_tokens: reasoningTokens } : undefined,
  };
}

export function choicesReply(answer: Answer, { model, includeUsage }: ChoicesQuestion, writer: ChoiceWriter): Reply {
  const heading = { id: answer.id, object: writer.chunkName, created: unixSeconds(), model };
  const entry = ({ index }: Choice, content: object, reason: string | null): object => ({
    index,
    logprobs: null,
    ...content,
    finish_reason: reason,
  });
  const chunk = (choice: object): object => ({ ...heading, choices: [choice], usage: includeUsage ? null : undefined });
  return {
    whole: () => ({
      ...heading,
      object: writer.objectName,
      choices: answer.choices.map((choice) => entry(choice, writer.whole(choice), reasonOf(choice))),
      usage: usageOf(answer),
    }),
    start: () => answer.choices.map((choice) => chunk(entry(choice, writer.empty, null))),
    next(event): ServerEvent[] {
      const content = writer.next(event);
      const reason = event.type === 'finish' ? reasonOf(event.choice) : null;
      return content ? [chunk(entry(event.choice, content, reason))] : [];
    },
    end: () => [...(includeUsage ? [{ ...heading, choices: [], usage: usageOf(answer) }] : []), '[DONE]' as const],
    fail: (error: SepalError) => [errorBody(error)],
  };
}
