// A strip is an arena's regions laid end to end, and a position is an offset in a strip.

const COLOURS = ["in-use", "untouched", "cached", "overhead", "unknown", "free", "given-back"];
const WHEN_ABSENT = { "in-use": "untouched", free: "given-back" };

/** The index of the last of the ascending `values` that is not above `value`. */
function floor(values, value) {
  let [low, high] = [0, values.length];
  while (high - low > 1) {
    const middle = (low + high) >>> 1;
    if (values[middle] <= value) low = middle;
    else high = middle;
  }
  return low;
}

class Varints {
  constructor(base64) {
    this.text = atob(base64);
    this.at = 0;
  }

  get done() {
    return this.at >= this.text.length;
  }

  next() {
    for (let number = 0, weight = 1; ; weight *= 128) {
      const byte = this.text.charCodeAt(this.at++);
      number += (byte & 127) * weight;
      if (!(byte & 128)) return number;
    }
  }
}

class Strip {
  constructor({ regions, runs, residency }) {
    this.bases = regions.map(({ start }) => BigInt(start));
    this.regionStarts = [];
    this.length = 0;
    for (const { start, end } of regions) {
      this.regionStarts.push(this.length);
      this.length += Number(BigInt(end) - BigInt(start));
    }

    // A run takes at least two bytes. One more start ends the last run.
    const input = new Varints(runs);
    const most = Math.ceil(input.text.length / 2);
    const starts = new Float64Array(most + 1);
    this.sizes = new Float64Array(most);
    this.tags = new Uint32Array(most);
    let run = 0;
    for (; !input.done; run++) {
      this.tags[run] = input.next();
      this.sizes[run] = input.next();
      starts[run + 1] = starts[run] + this.sizes[run] * (this.tags[run] & 16 ? input.next() : 1);
    }
    this.starts = starts.subarray(0, run + 1);

    // Memory is absent from each odd edge to the next.
    this.edges = [0];
    for (const lengths = new Varints(residency); !lengths.done; ) {
      this.edges.push(this.edges.at(-1) + lengths.next());
    }
    this.edges.push(Infinity);
  }

  address(position) {
    const region = floor(this.regionStarts, position);
    return this.bases[region] + BigInt(Math.floor(position - this.regionStarts[region]));
  }

  /** The position of `address`, or -1. */
  position(address) {
    const region = floor(this.bases, address);
    const position = this.regionStarts[region] + Number(address - this.bases[region]);
    const end = this.regionStarts[region + 1] ?? this.length;
    return address >= this.bases[region] && position < end ? position : -1;
  }

  isAbsent(position) {
    return floor(this.edges, position) % 2 === 1;
  }

  chunk(position) {
    const run = floor(this.starts, position);
    const size = this.sizes[run];
    const start = position - ((position - this.starts[run]) % size);
    const [state, usage] = data.states[this.tags[run] & 15];
    return { start, size, state, usage, block: start + (this.tags[run] >>> 5) };
  }

  /** The bytes of each colour in each of `columns` equal parts of `length` bytes. */
  shares(from, length, columns) {
    const sums = new Float64Array(columns * COLOURS.length);
    const colours = [false, true].map((absent) =>
      data.states.map(([, usage]) => COLOURS.indexOf((absent && WHEN_ABSENT[usage]) || usage)));
    let [run, edge] = [floor(this.starts, from), floor(this.edges, from)];
    for (let column = 0, at = from; column < columns && at < this.length; ) {
      const columnEnd = from + ((column + 1) * length) / columns;
      const end = Math.min(columnEnd, this.starts[run + 1], this.edges[edge + 1]);
      sums[column * COLOURS.length + colours[edge & 1][this.tags[run] & 15]] += end - at;
      at = end;
      if (at === columnEnd) column++;
      if (at === this.starts[run + 1]) run++;
      while (at === this.edges[edge + 1]) edge++;
    }
    return sums;
  }
}
