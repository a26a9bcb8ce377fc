// Tools, and the choice among them.
import { z } from 'zod';
import { show } from '../../errors.js';
import type { Tool } from '../../model/index.js';
import type { ToolChoice } from '../../model/reply/index.js';
import type { Body } from './api.js';
import { bad, lacking, object, read, readList, typed } from './fields.js';

export const MAX_TOOLS = 1024;

export const toolName = z.string().regex(/^[\w./:-]{1,128}$/, 'expected 1 to 128 letters, digits or _ . / : -');

const toolFields = z.object({
  name: toolName,
  description: z.string().nullish(),
  strict: z.boolean().nullish(),
});

/** `schemaField` is what the API calls the tool's parameters. */
export function readTool(value: unknown, at: string, schemaField: string): Tool {
  const { name, description, strict } = read(toolFields, value, at);
  const parameters = read(object.nullish(), (value as Body)[schemaField], at, schemaField);
  return { name, description: description ?? undefined, parameters: parameters ?? undefined, strict: strict ?? false };
}

export interface Tools {
  readonly tools: Tool[] | undefined;
  readonly toolChoice: ToolChoice;
}

export function checkTools(tools: Tool[], toolChoice: ToolChoice): Tools {
  const names = tools.map(({ name }) => name);
  const twice = names.find((name, i) => names.indexOf(name) < i);
  if (twice) throw bad('tools', `two are named ${show(twice)}`);
  if (toolChoice === 'required' && tools.length === 0) throw bad('tool_choice', "it needs 'tools'");
  if (typeof toolChoice === 'object' && !names.includes(toolChoice.name)) {
    throw bad('tool_choice', `there is no tool named ${show(toolChoice.name)} in 'tools'`);
  }
  return { tools: tools.length > 0 ? tools : undefined, toolChoice };
}

const named = z.object({ name: toolName });
const allowed = z.object({ mode: z.enum(['auto', 'required']), tools: z.unknown() });

/** OpenAI's. Chat puts the fields of each `{ type }` under a key of that type's name, and Responses beside it. */
export function readOpenAiTools({ tools, tool_choice: choice }: Body, style: 'nested' | 'flat'): Tools {
  function unwrap(value: unknown, at: string, expected: string): [fields: unknown, at: string] {
    const { type } = read(typed, value, at);
    if (type !== expected) throw lacking(`${at}.type`, type, "Only tools of the type 'function' can be used");
    return style === 'flat' ? [value, at] : [(value as Body)[type], `${at}.${type}`];
  }
  const nameOf = (value: unknown, at: string): string => read(named, ...unwrap(value, at, 'function')).name;

  const all = readList(tools ?? [], 'tools', MAX_TOOLS, (tool, at) =>
    readTool(...unwrap(tool, at, 'function'), 'parameters'),
  );
  if (typeof choice !== 'object' || choice === null) {
    return checkTools(all, read(z.enum(['auto', 'none', 'required']), choice ?? 'auto', 'tool_choice'));
  }
  if ((choice as Body).type !== 'allowed_tools') return checkTools(all, { name: nameOf(choice, 'tool_choice') });
  const [fields, at] = unwrap(choice, 'tool_choice', 'allowed_tools');
  const { mode, tools: listed } = read(allowed, fields, at);
  const names = readList(listed, `${at}.tools`, MAX_TOOLS, nameOf);
  const subset = all.filter(({ name }) => names.includes(name));
  const unknown = names.find((name) => !subset.some((tool) => tool.name === name));
  return checkTools(subset, unknown ? { name: unknown } : mode);
}
