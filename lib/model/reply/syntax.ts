// How each family of models writes tool calls.
import type { Shape } from '../grammar/shape.js';
import type { CallFormat } from './format.js';
import { either, optional, sequence, spell } from './shapes.js';

/** Calls are `open`, then for each its `head`, arguments and `tail` with `between` them, and then `close`. */
export interface CallSyntax {
  /** In text, one of these begins the calls. */
  readonly markers: readonly string[];
  /** What text may not hold, if not the markers. */
  readonly reserved?: readonly string[];
  /** Those of its words that some tokenizers mark special. */
  readonly tokens: readonly string[];
  readonly open: Shape;
  head(name: string): Shape;
  readonly tail: Shape;
  /** Undefined if a turn has only one call. */
  readonly between?: Shape;
  readonly close: Shape;
}

const MISTRAL_ID: Shape = {
  repeat: either(...Array.from('abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789')),
  min: 9,
  max: 9,
};
const jsonHead = (name: string): string => `{"name": ${JSON.stringify(name)}, "arguments": `;
const TAGS = ['<tool_call>', '</tool_call>'];

const granite = (...markers: string[]): CallSyntax => ({
  markers,
  tokens: ['<|tool_call|>'],
  open: sequence(either(...markers), '['),
  head: jsonHead,
  tail: '}',
  between: ', ',
  close: ']',
});

export const CALL_SYNTAX: Readonly<Record<CallFormat, CallSyntax>> = {
  hermes: {
    markers: ['<tool_call>'],
    tokens: TAGS,
    open: '',
    head: (name) => `<tool_call>\n${jsonHead(name)}`,
    tail: '}\n</tool_call>',
    between: '\n',
    close: '',
  },
  xml: {
    // Qwen3-Coder often leaves out the first tag.
    markers: ['<tool_call>', '<function='],
    tokens: TAGS,
    open: '',
    head: (name) => sequence(either('<tool_call>\n', ''), `<function=${name}>\n`),
    tail: '\n</tool_call>',
    between: '\n',
    close: '',
  },
  llama: {
    markers: ['<|python_tag|>', '{"name": "', '{"type": "function", "name": "'],
    // A call is bare JSON, and text may hold other JSON that begins alike.
    reserved: ['<|python_tag|>', '", "parameters":'],
    tokens: ['<|python_tag|>'],
    open: optional('<|python_tag|>'),
    head: (name) => sequence('{', optional('"type": "function", '), `"name": ${JSON.stringify(name)}, "parameters": `),
    tail: '}',
    close: '',
  },
  granite: granite('<|tool_call|>', '<tool_call>'),
  // Its template asks for the token, but the model writes the tag, as text.
  granite31: granite('<tool_call>', '<|tool_call|>'),
  mistral: {
    markers: ['[TOOL_CALLS]'],
    tokens: ['[TOOL_CALLS]'],
    open: sequence('[TOOL_CALLS]', optional(' '), '['),
    head: jsonHead,
    tail: sequence(optional(', "id": "', MISTRAL_ID, '"'), '}'),
    between: ', ',
    close: ']',
  },
  mistralArgs: {
    markers: ['[TOOL_CALLS]'],
    tokens: ['[TOOL_CALLS]', '[CALL_ID]', '[ARGS]'],
    open: '',
    head: (name) => sequence(`[TOOL_CALLS]${name}`, optional('[CALL_ID]', MISTRAL_ID), '[ARGS]'),
    tail: '',
    between: '',
    close: '',
  },
  harmony: {
    markers: [],
    reserved: ['<|start|>', '<|channel|>', '<|message|>', '<|end|>'],
    tokens: ['<|start|>', '<|channel|>', '<|constrain|>', '<|message|>', '<|end|>'],
    open: '',
    head: (name) =>
      sequence(
        either(
          sequence(either(' ', ''), `to=functions.${name}<|channel|>commentary`),
          `<|channel|>commentary to=functions.${name}`,
        ),
        either(' json', ' <|constrain|>json', '<|constrain|>json', ''),
        '<|message|>',
      ),
    // The model ends its turn with <|call|>, which is one of its end-of-text tokens.
    tail: '',
    close: '',
  },
};

/** Writes calls as the model would. For the formats whose arguments are JSON. */
export function writeCalls(format: CallFormat, calls: readonly { name: string; json: string }[]): string {
  const syntax = CALL_SYNTAX[format];
  const written = calls.map(({ name, json }) => spell(syntax.head(name)) + json + spell(syntax.tail));
  return spell(syntax.open) + written.join(spell(syntax.between ?? '\n')) + spell(syntax.close);
}
