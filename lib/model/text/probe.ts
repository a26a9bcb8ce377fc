// Templates do not say what they support, so each is tried once on small conversations.
import type { JsonObject } from '../checkpoint/files.js';
import type { CallFormat } from '../reply/format.js';
import { match, sequence } from '../reply/shapes.js';
import { CALL_SYNTAX } from '../reply/syntax.js';
import type { ChatTemplate } from './template.js';

export interface ToolSupport {
  readonly calls: CallFormat;
  /** False for the generic form: the template has no tools, or a format of calls that Sepal cannot read. */
  readonly isNative: boolean;
  readonly keepsSystem: boolean;
  /** It takes one system message, at the start, and drops or refuses any other. */
  readonly takesOneSystem: boolean;
  /** Mistral's older templates put the system message in the last message, and lose it unless that is the user's. */
  readonly losesSystemAfterCalls: boolean;
  readonly keepsCalls: boolean;
  /** Two calls in one message. */
  readonly keepsParallelCalls: boolean;
  readonly keepsResults: boolean;
  readonly needsDescription: boolean;
  /** How it takes a call's arguments. */
  readonly takes: 'object' | 'text' | 'either';
  /** All that it wrote for tools, calls and results. */
  readonly samples: string;
}

/** Empty if the template refuses. */
export function tryRender(template: ChatTemplate, variables: JsonObject): string {
  try {
    return template.render({ add_generation_prompt: true, ...variables });
  } catch {
    return '';
  }
}

export const USER = { role: 'user', content: 'probe_question' };
const SYSTEM = { role: 'system', content: 'probe_system' };
const LATER_SYSTEM = { role: 'system', content: 'probe_later' };
const ANSWER = { role: 'assistant', content: 'probe_answer' };
const NAME = 'probe_tool';
const PARAMETERS = { type: 'object', properties: { key: { type: 'string', description: 'a' } }, required: ['key'] };

function formatOfCall(rendered: string): CallFormat | undefined {
  return (Object.keys(CALL_SYNTAX) as CallFormat[]).find((format) => {
    const syntax = CALL_SYNTAX[format];
    // Llama's is bare JSON, as is found inside other formats' tags.
    const before = format === 'llama' ? '<|end_header_id|>\n\n' : '';
    const isXml = format === 'xml';
    const head = sequence(before, syntax.open, syntax.head(NAME), isXml ? '<parameter=key>\n' : '{');
    for (let at = 0; at < rendered.length; at++) {
      if (match(head, rendered, at).end >= 0) return !isXml || rendered.includes('</function>\n</tool_call>', at);
    }
    return false;
  });
}

/** For a template that drops calls, from what it tells the model. */
function formatOfInstructions(rendered: string): CallFormat | undefined {
  if (rendered.includes('<|start_of_role|>available_tools')) return 'granite';
  if (rendered.includes('<|start_of_role|>tools')) return 'granite31';
  return /<tool_call>\s*\{"name"/.test(rendered) ? 'hermes' : undefined;
}

/** The same template, used as if it knew no tools. */
export const asGeneric = (support: ToolSupport): ToolSupport => ({
  ...support,
  calls: 'hermes',
  isNative: false,
  losesSystemAfterCalls: false,
  keepsCalls: false,
  keepsResults: false,
});

export function probeTools(template: ChatTemplate): ToolSupport {
  const render = (messages: JsonObject[], fields: JsonObject = { description: 'a' }): string =>
    tryRender(template, {
      messages,
      tools: [{ type: 'function', function: { name: NAME, ...fields, parameters: PARAMETERS } }],
    });
  function renderCalls(values: unknown[], before: JsonObject[] = []): string {
    const calls = values.map((value, i) => ({
      id: `probeCal${i}`,
      type: 'function',
      function: { name: NAME, arguments: value },
    }));
    const results = calls.map(({ id }) => ({ role: 'tool', content: 'probe_result', tool_call_id: id, name: NAME }));
    return render([...before, USER, { role: 'assistant', content: '', tool_calls: calls }, ...results]);
  }

  const listed = render([USER]);
  const ofObject = renderCalls([{ key: 'probe_value' }]);
  const ofText = renderCalls(['{"key": "probe_value"}']);
  const takes =
    ofText === ofObject ? 'either' : formatOfCall(ofObject) && ofObject.includes('probe_value') ? 'object' : 'text';
  const called = takes === 'text' ? ofText : ofObject;
  const hasCalls = `${ofObject}${ofText}`.includes('probe_value');
  const format = hasCalls ? formatOfCall(called) : formatOfInstructions(listed);
  const given = [{ key: 'probe_value' }, { key: 'probe_other' }].map((each) =>
    takes === 'text' ? JSON.stringify(each) : each,
  );
  const parallel = renderCalls(given);
  function keeps(...messages: (typeof USER)[]): boolean {
    const text = tryRender(template, { messages });
    return messages.every(({ role, content }) => role !== 'system' || text.includes(content));
  }
  const keepsSystem = keeps(SYSTEM, USER);
  const support: ToolSupport = {
    calls: format ?? 'hermes',
    isNative: true,
    keepsSystem,
    takesOneSystem: keepsSystem && !keeps(SYSTEM, USER, ANSWER, LATER_SYSTEM, USER),
    losesSystemAfterCalls: keepsSystem && !renderCalls(given.slice(0, 1), [SYSTEM]).includes(SYSTEM.content),
    keepsCalls: hasCalls,
    keepsParallelCalls: parallel.includes('probe_value') && parallel.includes('probe_other'),
    keepsResults: called.includes('probe_result'),
    needsDescription: render([USER], {}) === '',
    takes,
    samples: listed + called + parallel,
  };
  return format && listed.includes(NAME) ? support : asGeneric(support);
}
