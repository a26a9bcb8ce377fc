// Structured output: what a request says of the JSON that it wants.
import { z } from 'zod';
import type { JsonShape } from '../../model/grammar/shape.js';
import type { ChatMessage } from '../../model/index.js';
import type { Body } from './api.js';
import { lacking, object, read, typed } from './fields.js';
import { isEmpty } from './unsupported.js';

const schemaFields = z.object({
  schema: object.nullish(),
  description: z.string().nullish(),
  strict: z.boolean().nullish(),
});

export interface JsonFormat {
  readonly shape: JsonShape;
  /** For the model, which cannot read the grammar. */
  readonly instruction: string | undefined;
}

export function jsonFormat(schema: Body | undefined, label: string, strict: boolean, purpose?: string): JsonFormat {
  const shape = { json: schema ?? { type: 'object' }, label, strict };
  if (!schema) return { shape, instruction: undefined };
  const { $schema: _dialect, ...shown } = schema;
  const instruction = `Give your answer as JSON that follows this schema: ${JSON.stringify(shown)}`;
  return { shape, instruction: purpose ? `${purpose}\n${instruction}` : instruction };
}

/** OpenAI's. Chat puts a schema's fields under `json_schema`, and Responses beside the type. */
export function readOpenAiFormat(value: unknown, param: string, style: 'nested' | 'flat'): JsonFormat | undefined {
  if (isEmpty(value)) return undefined;
  const { type } = read(typed, value, param);
  if (type === 'text') return undefined;
  if (type !== 'json_object' && type !== 'json_schema') throw lacking(`${param}.type`, type);
  // llama.cpp's clients put a schema beside `json_object`.
  const isNested = style === 'nested' && type === 'json_schema';
  const at = isNested ? `${param}.${type}` : param;
  const { schema, description, strict } = read(schemaFields, isNested ? (value as Body)[type] : value, at);
  if (type === 'json_schema') read(object, schema, at, 'schema');
  return jsonFormat(schema ?? undefined, param, strict ?? false, description ?? undefined);
}

/**
 * The instruction joins the first message. A system message of its own would replace the template's default one,
 * and some templates refuse it. At the end, it would move with each turn, and so spoil the cache.
 */
export function instructed(messages: ChatMessage[], format: JsonFormat | undefined): ChatMessage[] {
  const index = messages.findIndex(({ role }) => role === 'system' || role === 'user');
  const first = messages[index];
  if (!format?.instruction || !first) return messages;
  return messages.with(index, { ...first, content: `${first.content}\n\n${format.instruction}` });
}
