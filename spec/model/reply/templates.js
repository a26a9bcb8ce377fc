// Small templates, one for each way to write calls.

/** `turn` writes an assistant's message `m`. */
const chat = (turn, heading = '') =>
  `{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}{% for m in messages %}` +
  `<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}${turn}{% else %}{{ m.content }}{% endif %}<|im_end|>` +
  `{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n${heading}{% endif %}`;
const each = (call, between = '') =>
  `{% for c in m.tool_calls %}{% set f = c.function %}${call}{{ '${between}' if not loop.last }}{% endfor %}`;
const THOUGHT = '<think>\n{{ m.reasoning_content }}\n</think>\n\n';
const ID = "{{ c.id if c.id | length == 9 else raise_exception('bad id') }}";
const JSON_CALL =
  '{"name": "{{ f.name }}", "arguments": {{ f.arguments if f.arguments is string else f.arguments | tojson }}';

export const HERMES = chat(
  `${THOUGHT}{{ m.content }}${each(`<tool_call>\n${JSON_CALL}}\n</tool_call>`, '\\n')}`,
  '{% if enable_thinking is false %}<think></think>{% endif %}',
);

export const XML = chat(
  `${THOUGHT}{{ m.content }}` +
    each(
      '<tool_call>\n<function={{ f.name }}>\n{% for key, value in f.arguments | items %}<parameter={{ key }}>\n' +
        '{{ value | tojson if value is iterable and value is not string else value }}\n</parameter>\n' +
        '{% endfor %}</function>\n</tool_call>',
      '\\n',
    ),
  '<think>\n',
);

export const LLAMA = chat(
  "{{ m.content }}{{ raise_exception('one call') if m.tool_calls | length > 1 }}" +
    each('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'),
).replace(/(m\.role }}|>assistant)\n/g, '$1<|end_header_id|>\n\n');

export const MISTRAL = chat(
  `{{ m.content }}{% if m.tool_calls %}[TOOL_CALLS][${each(`${JSON_CALL}, "id": "${ID}"}`, ', ')}]{% endif %}`,
).replace('{% else %}', '{% else %}{{ m.tool_call_id }}');

export const MISTRAL_ARGS = chat(
  "{% for part in ([{'text': m.content}] if m.content is string else m.content) %}" +
    "{{ '[THINK]' + part.thinking + '[/THINK]' if part.thinking else part.text }}{% endfor %}" +
    each(`[TOOL_CALLS]{{ f.name }}[CALL_ID]${ID}[ARGS]{{ f.arguments | tojson }}`),
);

export const GRANITE_31 = chat('{{ m.content }}').replaceAll('<|im_start|>', '<|start_of_role|>');
export const GRANITE = GRANITE_31.replace('>tools', '>available_tools');

export const HARMONY =
  '{{ reasoning_effort }}{{ tools | tojson }}{% for m in messages %}<|start|>{{ m.role }}' +
  '{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant{% endif %}' +
  '{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}' +
  ' to=functions.{{ f.name }}<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>' +
  '{% else %}<|channel|>final<|message|>{{ m.content }}<|return|>{% endif %}{% endfor %}' +
  '{% if add_generation_prompt %}<|start|>assistant{% endif %}';

/** It knows no tools, and wants the user and the assistant to take turns. */
export const STRICT =
  "{% for m in messages %}{{ raise_exception('out of turn') if m.role != ['user', 'assistant'][loop.index0 % 2] }}" +
  '[{{ m.role }}]{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}';
