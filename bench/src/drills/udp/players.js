// @ts-check
// Players for the game drill. Once all have played for a while, it prints a connection request and an
// input as JSON, for the flood to copy. Then it prints how many inputs the server acknowledged, of how many.

const dgram = require("node:dgram");
const { EventEmitter } = require("node:events");
const { isIPv6 } = require("node:net");
const { setTimeout: sleep } = require("node:timers/promises");
const { Client } = require("teeworlds");

const [address, ...numbers] = process.argv.slice(2);
const [port, count, peace, seconds] = numbers.map(Number);
const INPUT_TIMING = 9;
const MEAN_GAP_MS = 40;

/** @type {{ first?: Buffer, last?: Buffer }} */
const packets = {};
const tally = { sent: 0, acknowledged: 0, playing: true };

// The library knows only IPv4, so it gets a stand-in for the server's address and for its socket.
const STAND_IN = "0.0.0.0";
const createSocket = dgram.createSocket;
dgram.createSocket = () => {
  const socket = createSocket(isIPv6(address) ? "udp6" : "udp4");
  const send = (/** @type {Buffer} */ packet) => {
    packets.first ??= packet;
    packets.last = packet;
    socket.send(packet, port, address);
  };
  const standIn = Object.assign(new EventEmitter(), { send, bind() {}, close() {} });
  socket.on("message", (packet) => standIn.emit("message", packet, { address: STAND_IN, port }));
  return standIn;
};

/**
 * @param {number} number
 * @returns {Promise<void>} Settles when the player is in the game.
 */
async function join(number) {
  await sleep(Math.random() * 2000);
  const player = new Client(STAND_IN, port, `player ${number}`, { lightweight: true, timeout: 60_000 });
  const [unpack, sendInput] = [player.Unpack.bind(player), player.sendInput.bind(player)];
  player.sendInput = () => {};
  player.Unpack = (/** @type {Buffer} */ packet) => {
    const unpacked = unpack(packet);
    for (const chunk of unpacked.chunks) {
      tally.acknowledged += Number(chunk.sys && chunk.msgid === INPUT_TIMING);
    }
    return unpacked;
  };
  const connected = new Promise((resolve) => player.once("connected", resolve));
  player.connect();
  await connected;
  (async () => {
    // The server acknowledges an input only if it is for a later tick than the last.
    for (let tick = player.PredGameTick + 1000; ; tick++) {
      await sleep(-Math.log(1 - Math.random()) * MEAN_GAP_MS);
      if (tally.playing) {
        player.PredGameTick = tick;
        tally.sent++;
        sendInput();
      }
    }
  })();
}

/** @returns {Promise<number[]>} The inputs acknowledged and sent since the last pause. */
async function pause() {
  tally.playing = false;
  await sleep(700);
  const counts = [tally.acknowledged, tally.sent];
  Object.assign(tally, { sent: 0, acknowledged: 0, playing: true });
  return counts;
}

(async () => {
  setTimeout(() => process.exit(1), 60_000);
  await Promise.all(Array.from({ length: count }, (_, number) => join(number)));
  await sleep(peace * 1000);
  await pause();
  console.log(JSON.stringify([[...(packets.first ?? [])], [...(packets.last ?? [])]]));
  await sleep(seconds * 1000);
  console.log(JSON.stringify(await pause()));
  process.exit(0);
})();
