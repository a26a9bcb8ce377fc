// libllama gets a long text a window at a time. Its regular expressions recurse for each character of a word, so a long
// one overflows the stack; several of its loops are quadratic; and a call cannot be interrupted.

/** `continues` says that the text goes on from an earlier one, so that no space is put before it. */
export type Encode = (text: string, continues: boolean) => number[];

/** The stack overflows at a word of 5,000 to 6,000 letters. */
const WINDOW = 1024;
/** What follows a cut by more than this does not change the tokens before it. */
const LOOKAHEAD = 64;
const TRIES = 4;
/** What a cut may follow, the likeliest to be good first: a word or a number, a sign or a line, and anything. */
const BEFORE_CUT = [/[\p{L}\p{M}](?![\p{L}\p{M}])|\p{N}(?!\p{N})/gu, /\S(?= )|\n(?!\n)/gu, /./gsu];

/** `index`, or the one before if it is inside a character. */
const whole = (text: string, index: number): number => (text.codePointAt(index - 1)! > 0xffff ? index - 1 : index);

/** The ids of the start of `window`, and its length. A cut is good if the rest has the same ids alone as in place. */
function encodeStart(encode: Encode, window: string, continues: boolean): [ids: number[], length: number] {
  const ids = encode(window, continues);
  for (const pattern of BEFORE_CUT) {
    const ends = Array.from(window.matchAll(pattern), (match) => match.index + match[0].length);
    const cuts = ends.filter((end) => end >= LOOKAHEAD && end <= window.length - LOOKAHEAD);
    for (const cut of cuts.slice(-TRIES).reverse()) {
      const rest = encode(window.slice(cut), true);
      const kept = ids.length - rest.length;
      if (rest.every((id, i) => id === ids[kept + i])) return [ids.slice(0, kept), cut];
    }
  }
  // The same text, though perhaps in other tokens than libllama would choose.
  return [ids, window.length];
}

export function* encodeInWindows(encode: Encode, text: string, continues: boolean): Generator<number[]> {
  let at = 0;
  while (text.length - at > WINDOW) {
    const [ids, length] = encodeStart(encode, text.slice(at, whole(text, at + WINDOW)), continues || at > 0);
    yield ids;
    at += length;
  }
  if (at < text.length) yield encode(text.slice(at), continues || at > 0);
}
