// Machines as network namespaces. It needs root and iproute2, and no traffic leaves the namespaces that it makes.
import { execFileSync, spawnSync } from 'node:child_process';

export const canMakeNamespaces = () => process.getuid?.() === 0 && !spawnSync('ip', ['-V']).error;

/** Owns its namespaces, and deletes them in `close()`. */
export class Machines {
  #made = new Set();

  namespace(machine) {
    return `sepal-${process.pid}-${machine}`;
  }

  /** The words to put before a command, to run it on that machine. */
  inside(machine) {
    return ['ip', 'netns', 'exec', this.namespace(machine)];
  }

  ip(machine, line) {
    execFileSync('ip', ['-n', this.namespace(machine), ...line.split(' ')]);
  }

  add(machine) {
    if (this.#made.has(machine)) return;
    execFileSync('ip', ['netns', 'add', this.namespace(machine)]);
    this.#made.add(machine);
    this.ip(machine, 'link set lo up');
  }

  /** Plugs machines into a new switch, given as `{ machine: 'ADDRESS/BITS' }`. Each gets a device named `network`. */
  connect(network, addresses) {
    this.add(network);
    this.ip(network, 'link add name switch up type bridge');
    for (const [machine, address] of Object.entries(addresses)) {
      this.add(machine);
      const peer = `peer name ${network} netns ${this.namespace(machine)}`;
      this.ip(network, `link add name to-${machine} up master switch type veth ${peer}`);
      this.ip(machine, `address add ${address} dev ${network}`);
      this.ip(machine, `link set ${network} up`);
    }
  }

  close() {
    for (const machine of this.#made) execFileSync('ip', ['netns', 'delete', this.namespace(machine)]);
    this.#made.clear();
  }
}
