// Spins in generated code: for a moment, or until the file that the argument names exists.
const fs = require("fs");

function jitLeaf(count) {
  let sum = 0;
  for (let step = 0; step < count; step++) sum = (sum * 31 + step) | 0;
  return sum;
}

function jitCaller() {
  let sum = 0;
  for (let round = 0; round < 500; round++) sum ^= jitLeaf(50000);
  return sum;
}

const stop = process.argv[2];
for (let round = 0; stop ? !fs.existsSync(stop) : round < 4; round++) jitCaller();
fs.writeFileSync("pid", String(process.pid));
