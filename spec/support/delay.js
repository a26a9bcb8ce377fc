// A program that holds every IP packet for a while, since kernels may lack netem: node delay.js TUN_DEVICE MS
// Unlike a proxy, it leaves TCP to the two ends, so a lost packet costs what it would on a long link.
import { openSync, read, writeSync } from 'node:fs';
import koffi from 'koffi';

const TUNSETIFF = 0x400454ca;
const IFF_TUN_WITHOUT_HEADER = 0x1001;

const [device, delayMs] = process.argv.slice(2);
const fd = openSync('/dev/net/tun', 'r+');
const request = Buffer.alloc(40);
request.write(device);
request.writeUInt16LE(IFF_TUN_WITHOUT_HEADER, 16);
const ioctl = koffi.load('libc.so.6').func('int ioctl(int, unsigned long, void *)');
if (ioctl(fd, TUNSETIFF, request) !== 0) throw new Error(`Cannot open ${device}: errno ${koffi.errno()}`);

const buffer = Buffer.alloc(65_536);
(function next() {
  read(fd, buffer, (error, length) => {
    if (error) throw error;
    // Timers of one length fire in the order they were set.
    setTimeout(writeSync, Number(delayMs), fd, Buffer.from(buffer.subarray(0, length)));
    next();
  });
})();
console.log('ready');
