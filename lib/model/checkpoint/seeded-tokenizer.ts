import { BYTE_CHARACTERS } from '../text/byte-level.js';

const SPECIALS = ['<|start|>', '<|end|>'];

export const END_TOKEN_ID = 257;

const byteLevel = { type: 'ByteLevel', add_prefix_space: false, trim_offsets: false, use_regex: true };

/** One token for each byte, whose id is the byte's value, and two that frame a message. By file name. */
export const SEEDED_TOKENIZER = {
  'tokenizer.json': {
    version: '1.0',
    added_tokens: SPECIALS.map((content, index) => ({
      id: 256 + index,
      content,
      special: true,
      normalized: false,
      single_word: false,
      lstrip: false,
      rstrip: false,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: 'BPE', vocab: Object.fromEntries(BYTE_CHARACTERS.map((text, id) => [text, id])), merges: [] },
  },
  'tokenizer_config.json': {
    tokenizer_class: 'PreTrainedTokenizerFast',
    eos_token: '<|end|>',
    chat_template:
      '{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>{% endfor %}' +
      '{% if add_generation_prompt %}<|start|>assistant\n{% endif %}',
  },
};
