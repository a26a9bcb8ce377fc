/** A limit on effort that needs no clock, so the same input has the same outcome on every machine. */
export class Work {
  left: number;
  readonly #error: () => Error;

  constructor(units: number, error: () => Error) {
    this.left = units;
    this.#error = error;
  }

  spend(units: number): void {
    if ((this.left -= units) < 0) throw this.#error();
  }
}
