// A token's bytes as text, and how to find that text in what somebody pasted. Every command loads this file.
//
// The text is "sepal", a version digit, the number of characters that follow in three more, and the bytes in base 32.
// It has only letters and digits of one case, which no shell or chat program takes for markup.
import { SepalError } from '../../errors.js';

const VERSION = 1;
const ALPHABET = 'abcdefghijklmnopqrstuvwxyz234567';
const LENGTH_DIGITS = 3;
/** No token is nearly as long as 1,024 × 8 characters, so the length starts with a low digit. */
const START = /(?<![a-z\d])sepal(\d)(?=[a-h][a-z2-7]{2})/i;
/** What wrapping adds: white space, invisible characters, hyphens, a reply's ">" and a shell's "\". */
const BREAKS = /[\s\p{Cf}\p{Pd}>|│\\]/gu;
/** Shorter words could be a host, a file or a model, such as sepal1abc. */
const MIN_CHARACTERS = 24;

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
  /** Where it starts in the text. */
  readonly index: number;
  readonly version: number;
  /** Those after the length, up to as many as it names. */
  readonly digits: string;
  readonly missing: number;
}

export function findToken(text: string): Found | undefined {
  const start = START.exec(text);
  if (!start) return undefined;
  const rest = text.slice(start.index + start[0].length).replace(BREAKS, '');
  // With 0, 1, 8 and 9, which only a typing error brings, so that it is not taken for a cut.
  const [run] = /^[a-z\d]*/.exec(rest.toLowerCase())!;
  if (run.length < MIN_CHARACTERS) return undefined;
  const length = parseInt(fromDigits(run.slice(0, LENGTH_DIGITS)), 2);
  const digits = run.slice(LENGTH_DIGITS, LENGTH_DIGITS + length);
  return { index: start.index, version: Number(start[1]), digits, missing: length - digits.length };
}

/** Whether a word could be a line of a wrapped token, or the mark before one. A flag is not. */
export const isTokenPiece = (word: string): boolean =>
  !word.startsWith('-') && /^[a-z2-7]*[`'".]*$/i.test(word.replace(BREAKS, ''));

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

/** For a message that may quote what the user typed. It also hides a token's later lines, which have no "sepal1". */
export const hideTokens = (text: string): string =>
  text.replace(/sepal\d[a-z\d]{24,}|(?<![a-z\d])(?=[a-f\d]*[g-z])(?=[a-z]*\d)[a-z2-7]{32,}/gi, '[token]');
