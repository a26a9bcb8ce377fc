// Fields that ask for what Sepal lacks, each with the test for the values that ask for nothing.
type Test = (value: unknown) => boolean;

export const isEmpty: Test = (value) => value == null || (typeof value === 'object' && Object.keys(value).length === 0);

const oneOf =
  (...allowed: unknown[]): Test =>
  (value) =>
    allowed.includes(value);

const isOff: Test = (value) => !value || isEmpty(value);
const never: Test = () => false;
const each = (names: string, test: Test): [string, Test][] => names.split(' ').map((name) => [name, test]);

export const UNSUPPORTED = new Map<string, Test>([
  ...each('n best_of', oneOf(1)),
  ...each('echo suffix top_logprobs logit_bias tools functions', isOff),
  ...each('tool_choice function_call', oneOf('none', 'auto')),
  ...each('audio moderation web_search_options', never),
  // For a completion, 0 asks for the chosen token's.
  ['logprobs', oneOf(false)],
  ['response_format', (value) => isEmpty(value) || (value as { type?: unknown }).type === 'text'],
  ['modalities', (value) => Array.isArray(value) && value.every(oneOf('text'))],
  ['reasoning_effort', oneOf('none')],
  ['verbosity', oneOf('medium')],
  // What another path or another API reads.
  ...each('prompt messages input instructions system stop_sequences max_output_tokens max_new_tokens', isOff),

  // Not OpenAI's, but clients of vLLM, llama.cpp and Ollama send them.
  ...each('n_predict num_predict', oneOf(0, -1, -2)),
  ...each('length_penalty typical_p tfs_z', oneOf(1)),
  ...each('add_generation_prompt skip_special_tokens', oneOf(true)),
  ...each('top_a mirostat dry_multiplier xtc_probability dynatemp_range use_beam_search', isOff),
  ...each('min_tokens ignore_eos stop_token_ids include_stop_str_in_output bad_words allowed_token_ids', isOff),
  ...each('grammar json_schema format structured_outputs guided_json guided_regex guided_choice guided_grammar', isOff),
  ...each('chat_template chat_template_kwargs continue_final_message lora options', isOff),
  // To vLLM, -1 cuts only a prompt that does not fit. Such a one is refused here for its length.
  ['truncate_prompt_tokens', (value) => value === -1 || isOff(value)],
  ['prompt_logprobs', never],
]);
