import type { Shape } from '../grammar/shape.js';
import { match } from './shapes.js';

/** Yields when it needs more text. */
export type Reading<Result = void> = Generator<void, Result, void>;
export type Sink = (text: string) => void;

/** Text that arrives in pieces. What a method reads never depends on where the pieces were cut. */
export class Input {
  /** The last `take` found nothing, because the text ended inside one of its choices. */
  wasCut = false;
  #text = '';
  #at = 0;
  #ended = false;

  add(text: string): void {
    this.#text = this.#text.slice(this.#at) + text;
    this.#at = 0;
  }

  end(): void {
    this.#ended = true;
  }

  *hasMore(): Reading<boolean> {
    while (this.#at === this.#text.length && !this.#ended) yield;
    return this.#at < this.#text.length;
  }

  /** Reads up to `count` characters that have already arrived. */
  read(count: number): string {
    const text = this.#text.slice(this.#at, this.#at + count);
    this.#at += text.length;
    return text;
  }

  *space(): Reading<string> {
    let space = '';
    while ((yield* this.hasMore()) && /\s/.test(this.#text[this.#at]!)) space += this.read(1);
    return space;
  }

  /** Reads the first of `choices` that comes next, and returns its index, or -1. */
  *take(choices: readonly Shape[]): Reading<number> {
    for (;;) {
      const matches = choices.map((shape) => match(shape, this.#text, this.#at));
      const ranOut = matches.some((each) => each.ranOut);
      if (ranOut && !this.#ended) {
        yield;
        continue;
      }
      const index = matches.findIndex(({ end }) => end >= 0);
      if (index >= 0) this.#at = matches[index]!.end;
      this.wasCut = index < 0 && ranOut;
      return index;
    }
  }

  /** Passes on the text before the first of `markers`. Returns that marker, which is left unread, unless there is none. */
  *until(markers: readonly string[], sink: Sink): Reading<string | undefined> {
    while (yield* this.hasMore()) {
      const text = this.#text;
      let at = this.#at;
      const isHere = (marker: string): boolean =>
        text.startsWith(marker, at) ||
        (!this.#ended && text.length - at < marker.length && marker.startsWith(text.slice(at)));
      while (at < text.length && !markers.some(isHere)) at++;
      sink(this.read(at - this.#at));
      const found = markers.find((marker) => text.startsWith(marker, at));
      if (found !== undefined) return found;
      if (!this.#ended) yield;
    }
    return undefined;
  }

  /** Passes on one JSON object. Only its brackets and quotes are looked at. */
  *object(sink: Sink): Reading {
    let depth = 0;
    let inString = false;
    let isEscaped = false;
    while (yield* this.hasMore()) {
      let at = this.#at;
      do {
        const character = this.#text[at++];
        if (isEscaped) isEscaped = false;
        else if (character === '"') inString = !inString;
        else if (inString) isEscaped = character === '\\';
        else if (character === '{') depth++;
        else if (character === '}') depth--;
      } while (depth > 0 && at < this.#text.length);
      sink(this.read(at - this.#at));
      if (depth <= 0) return;
    }
  }
}
