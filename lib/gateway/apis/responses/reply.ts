// An answer as a response with output items, or as the events that build one.
import type { SepalError } from '../../../errors.js';
import type { ChatMessage } from '../../../model/index.js';
import type { Answer } from '../../answer.js';
import type { AnswerEvent, Choice, Part } from '../../choice.js';
import { errorBody } from '../../errors.js';
import { type Reply, type ServerEvent, unixSeconds } from '../api.js';
import { type TokenBytes, UnsentLogprobs } from '../logprobs.js';
import type { StoredItems } from './items.js';
import type { ResponseQuestion } from './request.js';

type Status = 'in_progress' | 'completed' | 'incomplete';
/** An event before it has its number. Its type lacks the `response.` that all of these begin with. */
type Step = [type: string, fields: object];

const ID_PREFIXES = { text: 'msg', reasoning: 'rs', call: 'fc' };

/** Thoughts go in a summary, because that is what clients show. */
const summaryOf = (text: string): object => ({ type: 'summary_text', text });
const contentOf = (text: string, logprobs: object[]): object => ({
  type: 'output_text',
  text,
  annotations: [],
  logprobs,
});

/** The request's settings, which a response repeats. */
function settingsOf(question: ResponseQuestion): object {
  const { chat, toolChoice, json, format, options } = question;
  return {
    model: question.model,
    instructions: question.instructions,
    metadata: question.metadata,
    store: question.store,
    tools: (chat.tools ?? []).map((tool) => ({ type: 'function', ...tool, parameters: tool.parameters ?? null })),
    tool_choice: typeof toolChoice === 'string' ? toolChoice : { type: 'function', ...toolChoice },
    parallel_tool_calls: question.parallelCalls,
    text: { format: format.type === 'json_schema' ? { ...format, schema: json!.json, strict: json!.strict } : format },
    reasoning: { effort: chat.reasoningEffort ?? null, summary: null },
    temperature: options.temperature,
    top_p: options.topP ?? 1,
    max_output_tokens: options.maxTokens ?? null,
  };
}

function pieceOf({ type, text, call }: Part): ChatMessage {
  const empty = { role: 'assistant', content: '' };
  if (call) return { ...empty, toolCalls: [{ id: call.id, name: call.name, arguments: text.toString() }] };
  return { ...empty, [type === 'text' ? 'content' : 'reasoning']: text.toString() };
}

export class ResponseReply implements Reply {
  readonly #answer: Answer;
  readonly #question: ResponseQuestion;
  readonly #choice: Choice;
  readonly #items: StoredItems;
  readonly #unsent: UnsentLogprobs;
  /** By the part's index. A token that gave no text of its own counts with the next text. */
  readonly #logprobs: object[][] = [];
  readonly #createdAt = unixSeconds();
  #sequenceNumber = 0;

  constructor(answer: Answer, question: ResponseQuestion, items: StoredItems, bytesOf: TokenBytes) {
    this.#answer = answer;
    this.#question = question;
    this.#choice = answer.choices[0]!;
    this.#items = items;
    this.#unsent = new UnsentLogprobs(bytesOf);
  }

  whole(): object {
    const text = this.#choice.parts.find(({ type }) => type === 'text');
    if (text) this.#takeLogprobs(text);
    for (const part of this.#choice.parts) this.#store(part);
    return this.#finished();
  }

  start(): ServerEvent[] {
    const response = this.#response('in_progress', []);
    return this.#number(['created', { response }], ['in_progress', { response }]);
  }

  next(event: AnswerEvent): ServerEvent[] {
    if (event.type === 'finish') return [];
    const { part } = event;
    if (event.type === 'done') this.#store(part);
    const steps =
      event.type === 'delta'
        ? [this.#delta(part, event.text)]
        : event.type === 'start'
          ? this.#begin(part)
          : this.#done(part);
    const place = { output_index: part.index, item_id: this.#idOf(part) };
    return this.#number(...steps.map(([type, fields]): Step => [type, { ...place, ...fields }]));
  }

  end(): ServerEvent[] {
    return this.#number([this.#status(), { response: this.#finished() }]);
  }

  /** OpenAI's SDKs throw for an event with an `error`, and others look for `response.failed`. */
  fail(thrown: SepalError): ServerEvent[] {
    const { error } = errorBody(thrown);
    const { code, message, param } = error;
    const response = { ...this.#response('failed', []), error: { code, message } };
    const first = { type: 'error', sequence_number: this.#sequenceNumber++, code, message, param, error };
    return [first, ...this.#number(['failed', { response }])];
  }

  #begin(part: Part): Step[] {
    const added: Step = ['output_item.added', { item: this.#item(part, 'in_progress') }];
    if (part.type === 'call') return [added];
    if (part.type === 'text') return [added, ['content_part.added', { content_index: 0, part: contentOf('', []) }]];
    return [added, ['reasoning_summary_part.added', { summary_index: 0, part: summaryOf('') }]];
  }

  #delta(part: Part, delta: string): Step {
    if (part.type === 'call') return ['function_call_arguments.delta', { delta }];
    if (part.type === 'reasoning') return ['reasoning_summary_text.delta', { summary_index: 0, delta }];
    return ['output_text.delta', { content_index: 0, delta, logprobs: this.#takeLogprobs(part) }];
  }

  #done(part: Part): Step[] {
    const text = part.text.toString();
    const done: Step = ['output_item.done', { item: this.#item(part, this.#statusOf(part)) }];
    if (part.call) return [['function_call_arguments.done', { name: part.call.name, arguments: text }], done];
    if (part.type === 'reasoning') {
      return [
        ['reasoning_summary_text.done', { summary_index: 0, text }],
        ['reasoning_summary_part.done', { summary_index: 0, part: summaryOf(text) }],
        done,
      ];
    }
    const logprobs = this.#logprobs[part.index] ?? [];
    return [
      ['output_text.done', { content_index: 0, text, logprobs }],
      ['content_part.done', { content_index: 0, part: contentOf(text, logprobs) }],
      done,
    ];
  }

  #number(...steps: Step[]): ServerEvent[] {
    return steps.map(([type, fields]) => ({
      type: `response.${type}`,
      sequence_number: this.#sequenceNumber++,
      ...fields,
    }));
  }

  #item(part: Part, status: Status): object {
    const common = { id: this.#idOf(part), status };
    const isEmpty = status === 'in_progress';
    const text = isEmpty ? '' : part.text.toString();
    if (part.call)
      return { type: 'function_call', ...common, call_id: part.call.id, name: part.call.name, arguments: text };
    if (part.type === 'reasoning') return { type: 'reasoning', ...common, summary: isEmpty ? [] : [summaryOf(text)] };
    const content = isEmpty ? [] : [contentOf(text, this.#logprobs[part.index] ?? [])];
    return { type: 'message', ...common, role: 'assistant', content };
  }

  #idOf({ type, index }: Part): string {
    return `${this.#answer.id.replace(/^resp/, ID_PREFIXES[type])}${index}`;
  }

  #status(): Status {
    return this.#choice.finishReason === 'length' ? 'incomplete' : 'completed';
  }

  /** Only the last part can have been cut short. */
  #statusOf(part: Part): Status {
    const { parts, finishReason } = this.#choice;
    if (part !== parts.at(-1) || !finishReason) return 'completed';
    return part.call && finishReason !== 'calls' ? 'incomplete' : this.#status();
  }

  #takeLogprobs({ index }: Part): object[] {
    const taken = this.#unsent.take(this.#choice);
    for (const entry of taken) (this.#logprobs[index] ??= []).push(entry);
    return taken;
  }

  #store(part: Part): void {
    if (this.#question.store) this.#items.add(this.#answer.caller, this.#idOf(part), pieceOf(part));
  }

  #finished(): object {
    const status = this.#status();
    const { promptTokens, completionTokens, reusedTokens } = this.#answer.progress;
    const output = this.#choice.parts.map((part) => this.#item(part, this.#statusOf(part)));
    return {
      ...this.#response(status, output),
      incomplete_details: status === 'incomplete' ? { reason: 'max_output_tokens' } : null,
      usage: {
        input_tokens: promptTokens,
        input_tokens_details: { cached_tokens: reusedTokens },
        output_tokens: completionTokens,
        output_tokens_details: { reasoning_tokens: this.#choice.reasoningTokens },
        total_tokens: promptTokens + completionTokens,
      },
    };
  }

  #response(status: Status | 'failed', output: object[]): object {
    const heading = { id: this.#answer.id, object: 'response', created_at: this.#createdAt, status };
    return { ...heading, ...settingsOf(this.#question), output, error: null, incomplete_details: null, usage: null };
  }
}
