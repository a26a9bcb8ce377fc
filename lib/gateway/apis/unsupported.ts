// Fields that would change an answer. On a path that does not read one, it passes only with a value that asks for nothing.
type Test = (value: unknown) => boolean;

interface Rule {
  readonly asksNothing: Test;
  /** What to send instead. */
  readonly instead: string | undefined;
}

export const isEmpty: Test = (value) => value == null || (typeof value === 'object' && Object.keys(value).length === 0);

const oneOf =
  (...allowed: unknown[]): Test =>
  (value) =>
    allowed.includes(value);

const isOff: Test = (value) => !value || isEmpty(value);
const never: Test = () => false;

/** Claude Code sends one edit with each request, which keeps all thoughts. */
function editsNothing(value: unknown): boolean {
  const { edits } = value as { edits?: unknown };
  return Array.isArray(edits) && edits.every((edit: { keep?: unknown } | null) => edit?.keep === 'all');
}

const each = (names: string, asksNothing: Test, instead?: string): [string, Rule][] =>
  names.split(' ').map((name) => [name, { asksNothing, instead }]);

const STATELESS = "It keeps no conversations: send the earlier input and output items in 'input'";
const THINKING = "Send 'reasoning_effort' or 'chat_template_kwargs' to /v1/chat/completions";

export const UNSUPPORTED = new Map<string, Rule>([
  ...each('best_of', oneOf(1)),
  ...each('suffix', isOff),
  ...each('functions', isOff, "Send 'tools'"),
  ...each('function_call', oneOf('none', 'auto'), "Send 'tool_choice'"),
  ...each('audio moderation web_search_options', never),
  ...each('modalities', (value) => Array.isArray(value) && value.every(oneOf('text'))),
  ...each('verbosity', oneOf('medium')),
  ...each('previous_response_id conversation', isOff, STATELESS),
  ...each('background', isOff, "Send 'stream' and keep the connection open"),
  ...each('container mcp_servers', isOff),
  ...each('context_management', (value) => isOff(value) || editsNothing(value), 'Shorten the messages yourself'),

  // What only some of the paths read.
  ...each('n', oneOf(1)),
  ...each('prompt messages input instructions system echo tools logprobs top_logprobs', isOff),
  ...each('stop stop_sequences max_tokens max_completion_tokens max_output_tokens', isOff),
  ...each('tool_choice', oneOf('none', 'auto')),
  ...each('response_format', (value) => isEmpty(value) || (value as { type?: unknown }).type === 'text'),
  ...each('text output_config output_format chat_template_kwargs continue_final_message', isOff),
  ...each('add_generation_prompt', oneOf(true)),
  ...each('reasoning_effort', oneOf('none'), THINKING),
  ...each('reasoning thinking think enable_thinking', isEmpty, THINKING),

  // Not OpenAI's or Anthropic's, but clients of vLLM, llama.cpp and Ollama send them.
  ...each('n_predict num_predict', oneOf(0, -1, -2)),
  ...each('length_penalty typical_p tfs_z', oneOf(1)),
  ...each('skip_special_tokens', oneOf(true)),
  ...each('top_a mirostat dry_multiplier xtc_probability dynatemp_range use_beam_search', isOff),
  ...each('max_new_tokens min_tokens ignore_eos include_stop_str_in_output bad_words allowed_token_ids', isOff),
  ...each('no_repeat_ngram_size penalty_alpha', isOff),
  ...each('num_beams', oneOf(1)),
  ...each('top_n_sigma', oneOf(0, -1)),
  ...each('thinking_budget thinking_token_budget thinking_budget_tokens reasoning_budget', oneOf(-1), THINKING),
  ...each('json_schema format structured_outputs guided_json', isOff, "Send a schema in 'response_format'"),
  ...each('grammar guided_regex guided_choice guided_grammar chat_template documents lora options', isOff),
  // To vLLM, -1 cuts only a prompt that does not fit. Such a one is refused here for its length.
  ...each('truncate_prompt_tokens', (value) => value === -1 || isOff(value)),
  ...each('prompt_logprobs', never, "Send 'echo' and 'logprobs' to /v1/completions"),
]);
