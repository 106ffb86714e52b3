// node hot.js SECONDS: spends that much CPU time in entry > middle > hot, and prints its id.
function hot(seed) {
  for (let i = 0; i < 3e6; i++) seed = (Math.imul(seed, 31) + i) | 0;
  return seed;
}

// Through a builtin, which has no unwind data.
function middle(seed) {
  return [seed, seed + 1].map(hot)[1];
}

function entry(seconds) {
  const before = process.cpuUsage();
  let seed = 0;
  while (process.cpuUsage(before).user < seconds * 1e6) seed = middle(seed);
}

console.log(process.pid);
entry(Number(process.argv.at(-1)));
