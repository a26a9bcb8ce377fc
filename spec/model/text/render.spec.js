import assert from 'node:assert/strict';
import { assistant, CALLS, renderer, result, TOOLS, user } from '../reply/support.js';
import { GRANITE, HARMONY, HERMES, LLAMA, MISTRAL, STRICT, XML } from '../reply/templates.js';

const refusal = (message) => ({ code: 'INVALID_ARGUMENT', message });
const tools = TOOLS;
const called = (text) => [user('a'), assistant('', { toolCalls: [{ id: 'x', name: 'f', arguments: text }] })];

describe('past calls in a prompt', () => {
  it('keep their arguments as the model wrote them', () => {
    const text = '{"id": 12345678901234567890, "x": 1.0, "s": "a,b:1.0"}';
    for (const source of [HERMES, LLAMA, GRANITE]) {
      for (const given of [text, text.replaceAll(' ', '')]) {
        assert.ok(renderer(source)(called(given), { tools }).text.includes(`: ${text}}`));
      }
    }
    assert.match(renderer(HERMES)(called('{ "a":1 }')).text, /"arguments": { "a":1 }}/);
    assert.match(renderer(XML)(called(text)).text, /<parameter=x>\n1\.0\n/);
  });

  it('may have no arguments, or ones that were cut off', () => {
    assert.match(renderer(LLAMA)(called('')).text, /"parameters": {}}/);
    assert.match(renderer(LLAMA)(called('{"a')).text, /"parameters": {"invalid_json": "{\\"a"}}/);
  });

  it('are shown as text if they are nested too deep to render', () => {
    const deep = `{"a": ${'['.repeat(20_000)}${']'.repeat(20_000)}}`;
    assert.match(renderer(LLAMA)(called(deep)).text, /invalid_json/);
  });

  it("get Mistral's short ids, the same in a call, in its result and next time", () => {
    const render = () => renderer(MISTRAL)([...called('{}'), result('x', '!')], { tools }).text;
    assert.match(render(), /"id": "(\w{9})".*\1!/s);
    assert.equal(render(), render());
  });

  it('do not push out a system message that the template writes only into a last question', () => {
    const source = MISTRAL.replace('in messages', "in messages if m.role != 'system'").replace(
      '{% else %}',
      "{% else %}{{ messages[0].content + '\\n\\n' if loop.last and m.role == 'user' and messages[0].role == 'system' }}",
    );
    const messages = [{ role: 'system', content: 'Be brief.' }, ...called('{}'), result('x', '1')];
    const [before, after] = [2, 4].map((count) => renderer(source)(messages.slice(0, count), { tools }).text);
    assert.ok(before.includes('Be brief.') && after.startsWith(before));
  });

  it('are split where a turn has one call, each before its own result, which has its name', () => {
    const messages = [
      user('a'),
      assistant('', { toolCalls: CALLS }),
      result('call_second', '2'),
      result('call_first', '1'),
    ];
    const { text } = renderer(LLAMA.replace('{% else %}', '{% else %}{{ m.name }}='))(messages, { tools });
    assert.match(text, /"name": "write",.*write=1.*"name": "write_all".*write_all=2/s);
  });
});

describe('several system messages', () => {
  const system = (content) => ({ role: 'system', content });
  const messages = [system('1'), system('2'), user('a'), assistant('b'), system('3'), user('c'), system('4')];
  const withLater = (action) =>
    renderer(
      `{% for m in messages %}{% if m.role == 'system' and not loop.first %}${action}` +
        '{% else %}[{{ m.role }}]{{ m.content }}{% endif %}{% endfor %}',
    )(messages).text;

  it('all reach the model where its template would drop or refuse them', () => {
    for (const action of ['', "{{ raise_exception('too late') }}"]) {
      assert.equal(withLater(action), '[system]1\n\n2[user]a[assistant]b[user]3\n\nc\n\n4');
    }
  });

  it('are left to a template that takes them', () => {
    assert.equal(withLater('({{ m.content }})'), '[system]1(2)[user]a[assistant]b(3)[user]c(4)');
  });
});

describe('tools in a prompt', () => {
  it('are described in the first message if the template has none, and results come from the user', () => {
    const { text } = renderer(STRICT)([...called('{}'), result('x', '1'), result('x', '2'), user('b')], { tools });
    assert.match(text, /^\[user\]You can call.*"write_all".*\n\na<\/s>\[assistant\]<tool_call>/s);
    const results = [1, 2].map((each) => `<tool_response>\n${each}\n</tool_response>\n`).join('');
    assert.ok(text.endsWith(`[user]${results}b</s>[assistant]`));
    const plain = renderer('{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}');
    assert.match(plain([user('a')], { tools }).text, /^\[system\]You can call.*\[user\]a$/s);
    assert.match(plain([{ role: 'system', content: 'b' }, user('a')], { tools }).text, /^\[system\]b\n\nYou can call/);
  });

  it('go to the template named tool_use, unless it fails on their schemas', () => {
    const render = renderer(STRICT, `{{ raise_exception('no') if tools | length > 1 }}${HERMES}`);
    assert.match(render([user('a')]).text, /^\[user\]a/);
    assert.match(render([user('a')], { tools: tools.slice(1) }).text, /^<\|im_start\|>tools/);
    assert.match(render([user('a')], { tools }).text, /^\[user\]You can call/);
  });
});

describe('thinking', () => {
  function ending(source, options) {
    const { text, reply } = renderer(source)([user('a')], options);
    return [text.slice(text.lastIndexOf('assistant\n') + 10), reply.start];
  }
  const NONE = { reasoningEffort: 'none' };

  it("is turned off by the template's switch, or else by closing the thought", () => {
    for (const off of [NONE, { templateVariables: { enable_thinking: false } }]) {
      assert.deepEqual(ending(HERMES, off), ['<think></think>', 'answer']);
      assert.deepEqual(ending(XML, off), ['<think>\n\n</think>\n\n', 'answer']);
      assert.deepEqual(ending(HERMES.replace('enable_thinking', '1'), off), ['<think>\n\n</think>\n\n', 'answer']);
      assert.deepEqual(ending(GRANITE, off), ['', 'answer']);
    }
    assert.match(
      renderer(HARMONY)([user('a')], NONE).text,
      /^low.*analysis<\|message\|><\|end\|><\|start\|>assistant$/,
    );
  });

  it('is as the template has it by default, and on for any other effort', () => {
    assert.deepEqual(ending(HERMES), ['', 'turn']);
    assert.deepEqual(ending(XML), ['<think>\n', 'thought']);
    const high = { reasoningEffort: 'high', templateVariables: { mood: '!' } };
    const source = `{{ reasoning_effort }}{{ mood }}{{ thinking }}${HERMES}`;
    assert.match(renderer(source)([user('a')], high).text, /^high!True/);
    assert.deepEqual(ending(HERMES.replace('enable_thinking', '1'), high), ['<think>\n', 'thought']);
  });

  it('is refused where it would be ignored', () => {
    assert.throws(() => ending(GRANITE, { reasoningEffort: 'low' }), refusal(/does not think/));
    assert.throws(() => ending(`{{ reasoning_effort }}${GRANITE}`, NONE), refusal(/cannot be turned off/));
    assert.throws(() => ending(HERMES, { ...NONE, templateVariables: { thinking: true } }), refusal(/both on and off/));
  });

  it('is left to a template with no switch, if only a variable turns it off', () => {
    const templateVariables = { enable_thinking: false };
    assert.deepEqual(ending(`{{ reasoning_effort }}${GRANITE}`, { templateVariables }), ['', 'answer']);
  });
});

describe('a continued message', () => {
  const continued = (source, content) => renderer(source)([user('a'), assistant(content)], { continueLast: true });

  it('ends the prompt, trimmed if the template trims it', () => {
    assert.equal(continued(STRICT, 'a a ').text, '[user]a</s>[assistant]a a ');
    assert.equal(continued(STRICT.replace('m.content', 'm.content | trim'), 'a ').text, '[user]a</s>[assistant]a');
    assert.equal(continued(STRICT, '').text, '[user]a</s>[assistant]');
    assert.throws(() => continued('{{ messages[0].content }}', 'b'), refusal(/leaves out/));
  });

  it('may end inside a thought', () => {
    const starts = ['b', '<think>b', '<think>b</think>c'].map((content) => continued(HERMES, content).reply.start);
    assert.deepEqual(starts, ['text', 'thought', 'text']);
  });
});
