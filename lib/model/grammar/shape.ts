/** A JSON schema. `true` allows any value. */
export type JsonSchema = boolean | Readonly<Record<string, unknown>>;

/**
 * What an answer's text may look like, before it is compiled to a grammar. A special token in `shownTokens` stands for
 * its name in a string or in `textWithout`. Other special tokens come only in `textWithout`, and none inside JSON.
 */
export type Shape =
  /** Exactly this text. */
  | string
  | { readonly sequence: readonly Shape[] }
  | { readonly anyOf: readonly Shape[] }
  /** `max` is unbounded by default. */
  | { readonly repeat: Shape; readonly min: number; readonly max?: number }
  /** Any text, also none, that holds none of these strings. As a string, it must also fit `fitting`'s limits. */
  | { readonly textWithout: readonly string[]; readonly fitting?: JsonShape }
  | JsonShape;

/**
 * One JSON value, with no space around it. Every answer is valid, but not every valid text can be an answer: white
 * space is one space, or a line break and an indent of up to 40; a number has up to 24 digits on each side of its
 * point, and no exponent if it has a limit; and printable ASCII is not written as an escape.
 */
export interface JsonShape {
  readonly json: JsonSchema;
  /** What errors call the schema. */
  readonly label: string;
  /** Refuses a keyword that cannot be enforced. Otherwise that keyword is left to the model. */
  readonly strict: boolean;
  /** The document in which `$ref` is looked up, if `json` is only a part of it. */
  readonly root?: JsonSchema;
}
