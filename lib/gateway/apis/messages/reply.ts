// An answer and an error in Anthropic's shapes.
import type { SepalError } from '../../../errors.js';
import type { Answer } from '../../answer.js';
import type { AnswerEvent, Choice, Part } from '../../choice.js';
import { errorBody, httpStatus } from '../../errors.js';
import type { Reply, ServerEvent } from '../api.js';
import type { MessageQuestion } from './request.js';

const ERROR_TYPES: Record<number, string> = {
  401: 'authentication_error',
  403: 'permission_error',
  404: 'not_found_error',
  413: 'request_too_large',
  429: 'rate_limit_error',
  503: 'overloaded_error',
};

const STOP_REASONS = { stop: 'end_turn', length: 'max_tokens', calls: 'tool_use' };

/** With Sepal's `code` and `param` too. */
export function messagesError(thrown: SepalError): object {
  const status = httpStatus(thrown);
  const type = ERROR_TYPES[status] ?? (status >= 500 ? 'api_error' : 'invalid_request_error');
  return { type: 'error', error: { ...errorBody(thrown).error, type } };
}

/** The arguments of a call that was cut short are not JSON. The stop reason tells of that. */
function inputOf(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return {};
  }
}

function blockOf({ type, call }: Part, text: string): object {
  if (call) return { type: 'tool_use', id: call.id, name: call.name, input: inputOf(text), caller: { type: 'direct' } };
  return type === 'text' ? { type, text, citations: null } : { type: 'thinking', thinking: text, signature: '' };
}

function deltaOf({ type }: Part, text: string): object {
  if (type === 'call') return { type: 'input_json_delta', partial_json: text };
  return type === 'text' ? { type: 'text_delta', text } : { type: 'thinking_delta', thinking: text };
}

const endOf = ({ finishReason, stopString }: Choice): object => ({
  stop_reason: stopString === undefined ? STOP_REASONS[finishReason!] : 'stop_sequence',
  stop_sequence: stopString ?? null,
});

/** Here the input's tokens leave out the cached ones. */
function usageOf({ progress, choices }: Answer): object {
  return {
    input_tokens: progress.promptTokens - progress.reusedTokens,
    cache_read_input_tokens: progress.reusedTokens,
    cache_creation_input_tokens: 0,
    output_tokens: progress.completionTokens,
    output_tokens_details: { thinking_tokens: choices[0]!.reasoningTokens },
  };
}

export function messageReply(answer: Answer, { model, showsThoughts }: MessageQuestion): Reply {
  const choice = answer.choices[0]!;
  const heading = { id: answer.id, type: 'message', role: 'assistant', model };
  const isShown = ({ type }: Part): boolean => showsThoughts || type !== 'reasoning';
  return {
    whole: () => ({
      ...heading,
      content: choice.parts.map((part) => blockOf(part, isShown(part) ? part.text.toString() : '')),
      ...endOf(choice),
      usage: usageOf(answer),
    }),
    start: () => [
      {
        type: 'message_start',
        message: { ...heading, content: [], stop_reason: null, stop_sequence: null, usage: usageOf(answer) },
      },
    ],
    next(event: AnswerEvent): ServerEvent[] {
      if (event.type === 'finish') return [];
      const { part } = event;
      const { index } = part;
      if (event.type === 'start') return [{ type: 'content_block_start', index, content_block: blockOf(part, '') }];
      if (event.type !== 'delta') return [{ type: 'content_block_stop', index }];
      return isShown(part) ? [{ type: 'content_block_delta', index, delta: deltaOf(part, event.text) }] : [];
    },
    end: () => [{ type: 'message_delta', delta: endOf(choice), usage: usageOf(answer) }, { type: 'message_stop' }],
    fail: (error) => [messagesError(error)],
  };
}
