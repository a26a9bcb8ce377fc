// A small internet of network namespaces: servers, and homes behind NAT routers. Between any two of them each packet
// is delayed, and some are lost. It needs nftables too.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Machines } from './namespaces.js';

const CORE = 'core';
const DELAY = fileURLToPath(new URL('./delay.js', import.meta.url));

/** Owns its namespaces and the process that delays, and ends them in `close()`. */
export class Internet {
  machines = new Machines();
  /** The public address of each server and of each home's router. */
  addresses = {};
  #delayer;

  /** Both are for each direction. */
  async start({ delayMs, lossPercent }) {
    const { machines } = this;
    machines.add(CORE);
    this.#forward(CORE);
    machines.ip(CORE, 'tuntap add mode tun name slow');
    machines.ip(CORE, 'link set slow up txqueuelen 10000');
    // Whatever has not been through the device goes there first.
    machines.ip(CORE, 'route add default dev slow table 100');
    machines.ip(CORE, 'rule add not iif slow lookup 100');
    this.#nft(
      CORE,
      `chain forward { type filter hook forward priority 0;
        iifname slow counter; iifname slow numgen random mod 100 < ${lossPercent} counter drop; }`,
    );
    const [file, ...args] = [...machines.inside(CORE), process.execPath, DELAY, 'slow', String(delayMs)];
    this.#delayer = spawn(file, args, { stdio: ['ignore', 'pipe', 'inherit'] });
    await Promise.race([once(this.#delayer.stdout, 'data'), once(this.#delayer, 'exit')]);
  }

  /** A machine that everybody can dial. Returns the name of its device. */
  server(name) {
    const site = Object.keys(this.addresses).length;
    const [network, core] = [`wan${site}`, `198.51.100.${8 * site + 1}`];
    this.addresses[name] = `198.51.100.${8 * site + 2}`;
    this.machines.connect(network, { [CORE]: `${core}/29`, [name]: `${this.addresses[name]}/29` });
    this.machines.ip(name, `route add default via ${core}`);
    return network;
  }

  /** A machine at 192.168.1.HOST, like all homes', behind a router `NAME-nat` that lets only replies in. */
  home(name, host) {
    const router = `${name}-nat`;
    const wan = this.server(router);
    this.machines.connect(`${name}-lan`, { [router]: '192.168.1.1/24', [name]: `192.168.1.${host}/24` });
    this.machines.ip(name, 'route add default via 192.168.1.1');
    this.#forward(router);
    this.#nft(
      router,
      `chain out { type nat hook postrouting priority 100; oifname ${wan} masquerade; }
       chain forward { type filter hook forward priority 0; iifname ${wan} ct state != established drop; }
       chain input { type filter hook input priority 0; iifname ${wan} drop; }`,
    );
  }

  /** As a new DHCP lease would. Nothing tells the other ends of its connections. */
  moveHome(name, host) {
    this.machines.ip(name, `address flush dev ${name}-lan`);
    this.machines.ip(name, `address add 192.168.1.${host}/24 dev ${name}-lan`);
    this.machines.ip(name, 'route add default via 192.168.1.1');
  }

  /** As when the provider gives a router another public address. The machine behind it sees nothing of that. */
  moveRouter(name) {
    const router = `${name}-nat`;
    const wan = `wan${Object.keys(this.addresses).indexOf(router)}`;
    const last = Number(this.addresses[router].split('.')[3]);
    this.addresses[router] = `198.51.100.${last + 1}`;
    this.machines.ip(router, `address flush dev ${wan}`);
    this.machines.ip(router, `address add ${this.addresses[router]}/29 dev ${wan}`);
    this.machines.ip(router, `route add default via 198.51.100.${last - (last % 8) + 1}`);
  }

  /** How many packets have crossed, and how many of those were dropped. */
  packets() {
    const listed = this.#exec(CORE, ['nft', 'list', 'ruleset']);
    const [crossed, dropped] = Array.from(listed.matchAll(/packets (\d+)/g), ([, count]) => Number(count));
    return { crossed, dropped };
  }

  /** Calls an async function in a process on that machine. It cannot use its closure, and both ways take JSON. */
  async call(machine, work, ...values) {
    const script = `console.log(JSON.stringify(await (${work})(...${JSON.stringify(values)}))); process.exit();`;
    const [file, ...args] = [...this.machines.inside(machine), process.execPath, '--input-type=module', '-e', script];
    return JSON.parse((await promisify(execFile)(file, args, { timeout: 180_000 })).stdout);
  }

  async close() {
    if (this.#delayer?.kill('SIGKILL')) await once(this.#delayer, 'close');
    this.machines.close();
  }

  #exec(machine, command, input) {
    const [file, ...args] = [...this.machines.inside(machine), ...command];
    return execFileSync(file, args, { input, encoding: 'utf8' });
  }

  #forward(machine) {
    const settings = 'echo 1 > ip_forward; echo 0 | tee conf/all/rp_filter conf/default/rp_filter';
    this.#exec(machine, ['sh', '-ec', `cd /proc/sys/net/ipv4; ${settings}`]);
  }

  #nft(machine, chains) {
    this.#exec(machine, ['nft', '-f', '-'], `table ip sepal {\n${chains}\n}\n`);
  }
}
