/** What is used of the tokenizer library, whose own declarations do not resolve under Node's module rules. */
export interface Vocabulary {
  encode(text: string, options: { add_special_tokens: boolean }): { ids: number[] };
  id_to_token(id: number): string | undefined;
  token_to_id(token: string): number | undefined;
  get_added_tokens_decoder(): Map<number, { content: string; special: boolean }>;
  /** Cuts the text between added tokens into words. */
  pre_tokenizer: ((text: string, options: object) => string[]) | null;
  model: {
    /** Cuts words into tokens. */
    encode: (words: string[]) => string[];
    unk_token?: string | undefined;
  };
}
