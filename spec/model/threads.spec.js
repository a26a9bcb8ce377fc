import assert from 'node:assert/strict';
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { watchFreeCpus } from '#lib/model/free-cpus.js';
import { until } from '../support/until.js';

const MACHINE = fileURLToPath(new URL('support/machine.js', import.meta.url));
const perCpu = (name, value) =>
  Object.fromEntries(
    Array.from({ length: 16 }, (_, cpu) => [`/sys/devices/system/cpu/cpu${cpu}/${name}`, `${value(cpu)}\n`]),
  );
/** The first 8 CPUs are 4 cores, and the others are one each. */
const TWELVE_CORES = {
  '/proc/self/status': 'Name:\tnode\nCpus_allowed_list:\t0-15\n',
  ...perCpu('topology/thread_siblings_list', (cpu) => (cpu < 8 ? `${cpu & 6}-${cpu | 1}` : cpu)),
};

describe('the default number of threads', () => {
  for (const [machine, expected, files] of [
    ['no limit', '12 threads, 8 handlers', { '/proc/self/cgroup': '0::/\n', '/sys/fs/cgroup/cpu.max': 'max 100000\n' }],
    [
      'a quota on a parent group',
      '3 threads, 3 handlers',
      { '/proc/self/cgroup': '0::/pod/box\n', '/sys/fs/cgroup/pod/cpu.max': '175000 50000\n' },
    ],
    [
      'half a CPU in cgroups v1',
      '1 threads, 2 handlers',
      {
        '/proc/self/cgroup': '5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n',
        '/sys/fs/cgroup/cpu/cpu.cfs_quota_us': '50000\n',
        '/sys/fs/cgroup/cpu/cpu.cfs_period_us': '100000\n',
      },
    ],
    ["Intel's efficiency cores", '4 threads, 8 handlers', { '/sys/devices/cpu_atom/cpus': '8-15\n' }],
    [
      "Arm's efficiency cores, and only some CPUs allowed",
      '3 threads, 8 handlers',
      {
        '/proc/self/status': 'Cpus_allowed_list:\t0-1,10-15\n',
        ...perCpu('cpu_capacity', (cpu) => (cpu < 8 ? 1024 : cpu < 12 ? 860 : 400)),
      },
    ],
  ]) {
    it(`is ${expected} with ${machine}`, async function () {
      if (process.platform !== 'linux') this.skip();
      const args = [MACHINE, JSON.stringify({ ...TWELVE_CORES, ...files })];
      assert.equal((await promisify(execFile)(process.execPath, args, { timeout: 50_000 })).stdout.trim(), expected);
    });
  }

  it('falls to one while other programs take every CPU', async () => {
    const spinners = Array.from({ length: availableParallelism() }, () => spawn(process.execPath, ['-e', 'for (;;);']));
    const seen = [];
    const stop = watchFreeCpus((free) => seen.push(free));
    try {
      await until(() => seen.slice(-3).join() === '1,1,1', 'only one CPU to be free');
    } finally {
      stop();
      await Promise.all(spinners.map((spinner) => (spinner.kill('SIGKILL'), once(spinner, 'exit'))));
    }
  });
});
