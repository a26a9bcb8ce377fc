/** A piece of an answer, sorted by what it is. `arguments` belongs to the last `call`, and its pieces make JSON. */
export type ReplyEvent =
  | { readonly type: 'text' | 'reasoning' | 'arguments'; readonly text: string }
  | { readonly type: 'call'; readonly name: string };
