// A choice as a chat message, or as its deltas.
import type { AnswerEvent, Choice, Part } from '../../choice.js';
import type { Question } from '../../question.js';
import type { ChoiceWriter } from '../choices-reply.js';
import { type TokenBytes, UnsentLogprobs } from '../logprobs.js';

const callOf = ({ call }: Part, text: string): object => ({
  id: call!.id,
  type: 'function',
  function: { name: call!.name, arguments: text },
});

function messageOf({ parts }: Choice): object {
  const ofType = (type: Part['type']): Part[] => parts.filter((part) => part.type === type);
  const textOf = (type: Part['type']): string =>
    ofType(type)
      .map(({ text }) => text.toString())
      .join('');
  const calls = ofType('call').map((part) => callOf(part, part.text.toString()));
  return {
    role: 'assistant',
    content: textOf('text') || (calls.length > 0 ? null : ''),
    refusal: null,
    reasoning_content: textOf('reasoning') || undefined,
    tool_calls: calls.length > 0 ? calls : undefined,
  };
}

function deltaOf(event: AnswerEvent): object | undefined {
  if (event.type === 'finish') return {};
  const { type, call } = event.part;
  if (event.type === 'start') return call && { tool_calls: [{ index: call.index, ...callOf(event.part, '') }] };
  if (event.type !== 'delta') return undefined;
  if (call) return { tool_calls: [{ index: call.index, function: { arguments: event.text } }] };
  return type === 'text' ? { content: event.text } : { reasoning_content: event.text };
}

export function chatWriter({ options }: Question, bytesOf: TokenBytes): ChoiceWriter {
  const unsent = new UnsentLogprobs(bytesOf);
  const logprobs = (choice: Choice): object | null =>
    options.logprobs === undefined ? null : { content: unsent.take(choice), refusal: null };
  return {
    objectName: 'chat.completion',
    chunkName: 'chat.completion.chunk',
    empty: { delta: { role: 'assistant', content: '' } },
    whole: (choice) => ({ message: messageOf(choice), logprobs: logprobs(choice) }),
    next(event): object | undefined {
      const delta = deltaOf(event);
      return delta && { delta, logprobs: logprobs(event.choice) };
    },
  };
}
