// A program whose stacks are all known, and that times itself. Usage: node known.js SECONDS
// V8's frames leave out the functions that it has inlined, so any of these may be missing in the middle.
//
// may: main;timed;price;multiply
// may: main;timed;tax;divide
// may: main;timed;reorder;weigh;divide
// may: main;timed;descend;descend;descend;descend;divide
// may: main;seconds
// may: main;timed;seconds
// may: background;divide
const { Worker, isMainThread } = require("node:worker_threads");

const spent = new Map();
let sink = 0;

function multiply(count) {
  let total = sink & 7;
  for (let number = 0; number < count; number++) total = (total * 31 + number) % 1009;
  return total;
}

function divide(count) {
  let total = sink & 7;
  for (let number = 1; number < count; number++) total += (total % 7) / number;
  return total;
}

function price() {
  sink = multiply(200000);
}

function tax() {
  for (let turn = 0; turn < 3000; turn++) sink = divide(8);
}

function weigh(one, other) {
  return divide(one % 5) - divide(other % 5);
}

function reorder() {
  new Array(1000).fill(0).map(Function.prototype.call, Math.abs).sort(weigh);
}

function descend(depth = 3) {
  if (depth > 0) descend(depth - 1);
  else sink = divide(30000);
}

function seconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

function timed(task) {
  const start = performance.now();
  task();
  spent.set(task.name, (spent.get(task.name) ?? 0) + performance.now() - start);
}

function main() {
  while (seconds() < Number(process.argv[2])) for (const task of [price, tax, reorder, descend]) timed(task);
  for (const [name, time] of spent) console.log(name, time);
}

function background() {
  divide(4000000);
}

if (isMainThread) {
  console.error("ready");
  new Worker(__filename).on("exit", main);
} else background();
