import { show } from '../../errors.js';
import type { Findings } from '../measure/record.js';

const decoder = new TextDecoder();
const PAYLOAD = /^\{"session":"([\w-]+)","step":(\d+),"text":"x*"\}$/;

/** JSON, so that a handler that parses its steps accepts it. No two steps of a run are alike. */
export const payloadOf = (session: string, step: number, padding: number): string =>
  `{"session":"${session}","step":${step},"text":"${'x'.repeat(padding)}"}`;

export function parsePayload(text: string): { sessionId: string; stepId: number } | undefined {
  const match = PAYLOAD.exec(text);
  return match ? { sessionId: match[1]!, stepId: Number(match[2]) } : undefined;
}

/** Checks that a session's replies are its steps: each once, in order. It reports only its first mismatch. */
export class EchoCheck {
  readonly #id: string;
  readonly #padding: number;
  #findings: Findings | undefined;
  #next = 0;

  /** Without `findings` it checks nothing. */
  constructor(id: string, padding: number, findings: Findings | undefined) {
    this.#id = id;
    this.#padding = padding;
    this.#findings = findings;
  }

  reply(bytes: Uint8Array): void {
    if (!this.#findings) return;
    const text = decoder.decode(bytes);
    const due = this.#next++;
    if (text === payloadOf(this.#id, due, this.#padding)) return;
    const { sessionId, stepId = due } = parsePayload(text) ?? {};
    if (sessionId && sessionId !== this.#id) this.#report('misrouted-push', `got step ${stepId} of "${sessionId}"`);
    else if (stepId < due) this.#report('doubled-step', `answered step ${stepId} twice`);
    else if (stepId > due) this.#report('lost-step', `answered step ${stepId} where step ${due} was due`);
    else this.#report('wrong-reply', `answered step ${due} with ${show(text)}`);
  }

  /** Call it after a clean end, with the number of steps that should have been answered. */
  ended(steps: number): void {
    if (this.#next < steps) this.#report('lost-step', `ended without answering step ${this.#next}`);
  }

  #report(kind: Parameters<Findings['add']>[0], what: string): void {
    this.#findings?.add(kind, `Session "${this.#id}" ${what}`);
    this.#findings = undefined;
  }
}
