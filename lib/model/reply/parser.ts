import type { Shape } from '../grammar/shape.js';
import type { ReplyEvent } from './events.js';
import type { ReplyFormat, ThoughtTags } from './format.js';
import { Input, type Reading } from './input.js';
import { type Callable, callables, type ReplyOptions } from './options.js';
import { sequence } from './shapes.js';
import { CALL_SYNTAX, type CallSyntax } from './syntax.js';
import { readXml } from './xml.js';
import { XmlSchema } from './xml-schema.js';

/**
 * Sorts an answer into thoughts, text and calls as it streams. It reads the calls that `replyRules` allows, and anything
 * else is text. Spaces around a thought and before a call are dropped. So is a call that is cut off before its
 * arguments; one that is cut off inside them has unfinished JSON.
 */
export class ReplyParser {
  readonly #format: ReplyFormat;
  readonly #syntax: CallSyntax;
  readonly #tools: readonly Callable[];
  /** For each tool, how a first call and a later one begin. */
  readonly #firstHeads: readonly Shape[];
  readonly #laterHeads: readonly Shape[];
  /** What ends a run of text. Nothing does in a JSON answer, whose strings may hold any marker. */
  readonly #markers: readonly string[];
  readonly #xmlSchemas: XmlSchema[] = [];
  readonly #input = new Input();
  readonly #reading = this.#read();
  #events: ReplyEvent[] = [];
  /** Held back until it is known what follows. */
  #space = '';

  constructor(format: ReplyFormat, options: ReplyOptions = {}) {
    const syntax = CALL_SYNTAX[format.calls];
    const tools = callables(options);
    const { open, between } = syntax;
    this.#format = format;
    this.#syntax = syntax;
    this.#tools = tools;
    this.#firstHeads = tools.map(({ name }) => sequence(open, syntax.head(name)));
    this.#laterHeads = between === undefined ? [] : tools.map(({ name }) => sequence(between, syntax.head(name)));
    const ends = [...(tools.length > 0 ? syntax.markers : []), format.thought?.answer?.close ?? []].flat();
    this.#markers = options.json ? [] : ends;
  }

  push(text: string): ReplyEvent[] {
    this.#input.add(text);
    return this.#advance();
  }

  /** Returns what was held back. */
  end(): ReplyEvent[] {
    this.#input.end();
    return this.#advance();
  }

  #advance(): ReplyEvent[] {
    this.#events = [];
    this.#reading.next();
    return this.#events;
  }

  #emit(type: 'text' | 'reasoning' | 'arguments', text: string): void {
    const last = this.#events.at(-1);
    if (last?.type === type) this.#events[this.#events.length - 1] = { type, text: last.text + text };
    else if (text) this.#events.push({ type, text });
  }

  #emitHoldingSpace(type: 'text' | 'reasoning', text: string): void {
    const body = text.trimEnd();
    if (body) this.#emit(type, this.#space + body);
    this.#space = (body ? '' : this.#space) + text.slice(body.length);
  }

  *#read(): Reading {
    const { start, thought } = this.#format;
    if (start === 'thought') yield* this.#readThought(thought!);
    if (start === 'text') yield* this.#readText();
    while (yield* this.#input.hasMore()) yield* this.#readPart();
    this.#emit('text', this.#space);
  }

  /** A thought, calls, or text with any calls after it. */
  *#readPart(): Reading {
    const input = this.#input;
    const { thought, calls: format } = this.#format;
    if (thought) yield* input.space();
    else if (this.#tools.length > 0) this.#space += yield* input.space();
    const opens = thought ? [thought.open, ...(thought.answer?.opens ?? [])] : [];
    const found = yield* input.take([...opens, ...this.#firstHeads]);
    if (found >= opens.length) yield* this.#readCalls(found - opens.length);
    else if (found === 0) yield* this.#readThought(thought!);
    // In harmony every part begins with markup.
    else if (format === 'harmony' && input.wasCut) input.read(Infinity);
    else yield* this.#readText();
  }

  *#readThought({ close }: ThoughtTags): Reading {
    yield* this.#input.space();
    yield* this.#input.until([close], (text) => this.#emitHoldingSpace('reasoning', text));
    this.#input.read(close.length);
    this.#space = '';
  }

  *#readText(): Reading {
    const input = this.#input;
    const mayCall = this.#tools.length > 0;
    const sink = (text: string): void => (mayCall ? this.#emitHoldingSpace('text', text) : this.#emit('text', text));
    for (let marker; (marker = yield* input.until(this.#markers, sink)) !== undefined;) {
      if (marker === this.#format.thought?.answer?.close) return void input.read(marker.length);
      const tool = yield* this.#takeMarkup(this.#firstHeads);
      if (tool >= 0) return yield* this.#readCalls(tool);
      if (input.wasCut) this.#space = '';
      sink(input.read(marker.length));
    }
  }

  /** The head of the first call has been read. */
  *#readCalls(first: number): Reading {
    const sink = (text: string): void => this.#emit('arguments', text);
    this.#space = '';
    for (let tool = first; tool >= 0; tool = yield* this.#takeMarkup(this.#laterHeads)) {
      const { name, schema, label } = this.#tools[tool]!;
      this.#events.push({ type: 'call', name });
      yield* this.#input.space();
      if (this.#format.calls !== 'xml') yield* this.#input.object(sink);
      else yield* readXml(this.#input, (this.#xmlSchemas[tool] ??= new XmlSchema(schema, label)), sink);
      yield* this.#takeMarkup([this.#syntax.tail]);
    }
    yield* this.#takeMarkup([this.#syntax.close]);
  }

  /** Drops markup that the end of the answer has cut short. */
  *#takeMarkup(choices: readonly Shape[]): Reading<number> {
    const index = yield* this.#input.take(choices);
    if (this.#input.wasCut) this.#input.read(Infinity);
    return index;
  }
}
