// A token's bytes as text, and how to find that text in what somebody pasted. Every command loads this file.
//
// The text is "sepal", a version digit, the number of characters that follow in three more, and the bytes in base 32.
// It has only letters and digits of one case, which no shell or chat program takes for markup.
import { SepalError } from '../../errors.js';

const VERSION = 1;
const ALPHABET = 'abcdefghijklmnopqrstuvwxyz234567';
const LENGTH_DIGITS = 3;
/** What wrapping adds: white space, invisible characters, hyphens, a reply's ">" and a shell's "\". */
const BREAKS = /[\s\p{Cf}\p{Pd}>|│\\]/gu;
/** The length starts with "a" or "b", since no token has 2,048 characters. */
const START = /sepal(\d)([ab][a-z2-7]{2})/;
/** A token has a word this long, even in a narrow window. A sentence such as "is sepal 1 better…" has none. */
const LONG_WORD = /[a-z\d]{18}/i;
/** A shorter one could be a host, a file or a model. */
const MIN_DIGITS = 24;

const bitsOf = (values: Iterable<number>, width: number): string =>
  Array.from(values, (value) => value.toString(2).padStart(width, '0')).join('');

const toDigits = (bits: string): string =>
  bits.replace(/.{1,5}/g, (group) => ALPHABET[parseInt(group.padEnd(5, '0'), 2)]!);

const fromDigits = (digits: string): string =>
  bitsOf(
    Array.from(digits, (digit) => ALPHABET.indexOf(digit)),
    5,
  );

export function spell(bytes: Uint8Array): string {
  const digits = toDigits(bitsOf(bytes, 8));
  return `sepal${VERSION}${toDigits(bitsOf([digits.length], 5 * LENGTH_DIGITS))}${digits}`;
}

interface Found {
  readonly version: number;
  /** Those after the length, up to as many as it names. */
  readonly digits: string;
  readonly missing: number;
  /** The token alone, as one word. */
  readonly word: string;
}

export function findToken(text: string): Found | undefined {
  const joined = text.replace(BREAKS, '').toLowerCase();
  const start = START.exec(joined);
  if (!start || !LONG_WORD.test(text)) return undefined;
  const length = parseInt(fromDigits(start[2]!), 2);
  // With 0, 1, 8 and 9, which only a typing error brings, so that one is not taken for a cut.
  const digits = /^[a-z\d]*/.exec(joined.slice(start.index + start[0].length))![0].slice(0, length);
  if (digits.length < MIN_DIGITS) return undefined;
  return { version: Number(start[1]), digits, missing: length - digits.length, word: start[0] + digits };
}

/** Whether a word could be a line of a wrapped token, or the mark before one. A flag is not. */
export const isTokenPiece = (word: string): boolean =>
  !word.startsWith('-') && /^[a-z\d]*[`'".]*$/i.test(word.replace(BREAKS, ''));

const refuse = (why: string): SepalError => new SepalError('INVALID_ARGUMENT', why);

export function readSpelling(text: string): Buffer {
  const found = findToken(text);
  if (!found) throw refuse('This is not a whole token: one is a word of about 100 to 300 characters, from "sepal1" on');
  const { version, digits, missing } = found;
  if (version !== VERSION) {
    throw refuse(`The token has version ${version}, and this release reads version ${VERSION}. Run the same on both`);
  }
  if (missing > 0) {
    throw refuse(
      `The token is cut: it lacks ${missing} of its characters. Copy all of it, and put it in quotes if it has several lines`,
    );
  }
  const bits = fromDigits(digits.replace(/[0189]/g, 'a'));
  return Buffer.from((bits.match(/.{8}/g) ?? []).map((byte) => parseInt(byte, 2)));
}

/** For a message that may quote what the user typed. It also hides a token that has lost its start, and its later lines. */
export const hideTokens = (text: string): string =>
  text.replace(
    /sepal\d[a-z\d]{24,}|(?<![a-z\d])(?:[epal]{0,4}1(?=[ab]))?(?=[a-f\d]*[g-z])(?=[a-z]*\d)[a-z2-7]{32,}/gi,
    '[token]',
  );
