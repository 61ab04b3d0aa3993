// Buffers come from malloc, and the thread pool frees what the main thread allocated.
const { createHash } = require("crypto");
const { promisify } = require("util");
const zlib = require("zlib");

const buffers = Array.from({ length: 200 }, (_, n) => Buffer.alloc((n * 7919) % 200000, `${n}`));
Promise.all(buffers.map((buffer) => promisify(zlib.deflate)(buffer))).then((packed) => {
  const hash = createHash("sha256");
  packed.forEach((buffer) => hash.update(zlib.inflateSync(buffer)));
  console.log(packed.length, "buffers", hash.digest("hex"));
});
