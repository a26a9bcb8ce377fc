/** A JSON schema. `true` allows any value. */
export type JsonSchema = boolean | Readonly<Record<string, unknown>>;

/** What an answer's text may look like, before it is compiled to a grammar. */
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

/** One JSON value, with no space around it. */
export interface JsonShape {
  readonly json: JsonSchema;
  /** What errors call the schema. */
  readonly label: string;
  /** Refuses a keyword that cannot be enforced. Otherwise that keyword is left to the model. */
  readonly strict: boolean;
  /** The document in which `$ref` is looked up, if `json` is only a part of it. */
  readonly root?: JsonSchema;
}
