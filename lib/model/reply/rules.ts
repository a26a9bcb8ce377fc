import { SepalError } from '../../errors.js';
import type { Shape } from '../grammar/shape.js';
import { HARMONY_FINAL, HARMONY_PREAMBLE, type ReplyFormat } from './format.js';
import { type Callable, callables, type ReplyOptions } from './options.js';
import { either, optional, sequence } from './shapes.js';
import { CALL_SYNTAX } from './syntax.js';
import { xmlShape } from './xml.js';
import { XmlSchema, xmlWork } from './xml-schema.js';

export interface ReplyRules {
  /** Of the whole answer. Undefined if nothing constrains it. */
  readonly shape: Shape | undefined;
  /** Special tokens that the parser must see by name. The model need not have them all. */
  readonly shownTokens: string[];
}

/** Bounded, or a model that wants to write text in place of JSON would write spaces for ever. */
const GAP: Shape = { repeat: either('\n', ' '), min: 0, max: 2 };

function callsShape({ calls: format }: ReplyFormat, tools: readonly Callable[], parallel: boolean): Shape {
  const syntax = CALL_SYNTAX[format];
  const work = xmlWork();
  const argumentsOf = ({ schema, label, strict }: Callable): Shape =>
    format === 'xml' ? xmlShape(new XmlSchema(schema, label, work), strict) : { json: schema, label, strict };
  const call = sequence(
    { anyOf: tools.map((tool) => sequence(syntax.head(tool.name), argumentsOf(tool))) },
    syntax.tail,
  );
  const more = parallel && syntax.between !== undefined ? { repeat: sequence(syntax.between, call), min: 0 } : '';
  return sequence(syntax.open, call, more, syntax.close);
}

function answerShape(format: ReplyFormat, options: ReplyOptions, tools: readonly Callable[]): Shape {
  const { toolChoice = 'auto', parallelCalls = true, json } = options;
  const { thought, start } = format;
  const { markers, reserved = markers } = CALL_SYNTAX[format.calls];
  const isHarmony = format.calls === 'harmony';
  const banned = options.tools?.length || isHarmony ? reserved : [];
  // Text that began with a thought's tag would be read as a thought.
  const text: Shape = { textWithout: thought ? [...banned, thought.open] : banned };
  const inText = start === 'text';

  const choices: Shape[] = [];
  const mustCall = toolChoice !== 'auto' && toolChoice !== 'none';
  if (!mustCall) choices.push(sequence(isHarmony && !inText ? HARMONY_FINAL : '', json ?? text));
  if (tools.length > 0) {
    let before: Shape = json || mustCall ? '' : text;
    if (isHarmony && inText) before = sequence(before, thought!.close);
    else if (isHarmony && before) before = optional(HARMONY_PREAMBLE, before, thought!.close);
    choices.push(sequence(before, callsShape(format, tools, parallelCalls && typeof toolChoice === 'string')));
  }
  if (!thought || inText) return { anyOf: choices };

  const rest = sequence({ textWithout: [...banned, thought.close] }, thought.close);
  const gap = !isHarmony && (json || mustCall) ? GAP : '';
  const thoughts = { turn: optional(isHarmony ? '' : GAP, thought.open, rest), thought: rest, answer: '' }[start];
  return sequence(thoughts, gap, { anyOf: choices });
}

/** What an answer is held to: optional thoughts, and then text, JSON or calls. Text may come before calls. */
export function replyRules(format: ReplyFormat, options: ReplyOptions = {}): ReplyRules {
  const { thought } = format;
  const tools = callables(options);
  if (options.json && format.start === 'text') {
    throw new SepalError('INVALID_ARGUMENT', 'A continued message cannot be held to JSON. Ask for one or the other');
  }
  const tags = thought ? [thought.open, thought.close, ...(thought.answer?.opens ?? []), thought.answer?.close] : [];
  const shownTokens = new Set([
    ...(tags.join().match(/<[^<>]+>|\[[^[\]]+\]/g) ?? []),
    ...(tools.length > 0 ? CALL_SYNTAX[format.calls].tokens : []),
  ]);
  const isFree = !options.json && !options.tools?.length;
  return { shape: isFree ? undefined : answerShape(format, options, tools), shownTokens: [...shownTokens] };
}
