import { invalid } from '../../errors.js';
import type { JsonObject } from '../checkpoint/files.js';
import type { JsonShape } from '../grammar/shape.js';
import type { Tool } from '../types.js';

export type ToolChoice = 'auto' | 'none' | 'required' | { readonly name: string };

export interface ReplyOptions {
  readonly tools?: readonly Tool[] | undefined;
  /** 'auto' by default. With 'none', give `encode` no tools, since a model that sees them tries to call one. */
  readonly toolChoice?: ToolChoice | undefined;
  /** True by default. A named tool is called once. */
  readonly parallelCalls?: boolean | undefined;
  /** An answer that makes no call is this JSON. */
  readonly json?: JsonShape | undefined;
}

export interface Callable {
  readonly name: string;
  readonly schema: JsonObject;
  /** What errors call the schema. */
  readonly label: string;
  readonly strict: boolean;
}

const NO_ARGUMENTS = { type: 'object', properties: {}, additionalProperties: false };

/** The tools that the answer may call. */
export function callables({ tools = [], toolChoice = 'auto' }: ReplyOptions): Callable[] {
  const all = tools.map(({ name, parameters, strict = false }, i) => {
    const schema = parameters && Object.keys(parameters).length > 0 ? { type: 'object', ...parameters } : NO_ARGUMENTS;
    const label = `The schema of tools[${i}] (${name})`;
    if (![schema.type].flat().includes('object')) throw invalid(label, 'of the type "object"', schema.type);
    return { name, schema: { ...schema, type: 'object' }, label, strict };
  });
  if (toolChoice === 'none') return [];
  if (toolChoice === 'auto') return all;
  const chosen = toolChoice === 'required' ? all : all.filter(({ name }) => name === toolChoice.name);
  if (chosen.length > 0) return chosen;
  throw toolChoice === 'required'
    ? invalid('The tool choice', '"auto" or "none" when there are no tools', toolChoice)
    : invalid('The tool choice', 'the name of one of the tools', toolChoice.name);
}
