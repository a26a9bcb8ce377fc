import { createHash, randomUUID } from 'node:crypto';
import { Chain } from '../../swarm/client/chain.js';
import type { Hop } from './hop.js';
import type { Span } from '../../swarm/rules/routing.js';
import { type Namer, NamingHop, PythonHop } from './hops.js';

/**
 * A chain that may have Python servers in it, so every hidden state also goes through the client.
 *
 * A Python server runs whatever has a new `step_id`, in the order of arrival, so a push must not be able to overtake
 * an earlier step. Three rules see to that: a node pushes it only steps that have a name; a step is named only if all
 * before it are through the whole chain; and a node is told of the server only while no step is under way.
 */
export class PetalsChain extends Chain {
  readonly #salt = randomUUID();
  readonly #name: Namer = (step) => createHash('sha1').update(`${this.#salt} ${step}`).digest('base64url');

  override submit(hidden: Float32Array): void {
    const hops = this.settings.pushes ? this.settledHops() : [];
    for (const [i, hop] of hops.entries()) {
      const next = hops[i + 1];
      if (hop instanceof NamingHop && next instanceof PythonHop) hop.aimAt(next);
    }
    super.submit(hidden);
  }

  protected override createHop(span: Span): Hop {
    return new (span.member.python ? PythonHop : NamingHop)(span, this.settings, this, this.#name);
  }
}
