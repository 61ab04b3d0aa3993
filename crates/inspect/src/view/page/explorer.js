// The map wraps the part of a strip that is in view into rows, like text. Each column of pixels
// stacks what it covers.

const ROWS = 20;
const GUTTER = 118;
const FEWEST_BYTES_A_ROW = 256;

const $ = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

function context(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px ui-monospace, monospace";
  pen.textBaseline = "middle";
  return pen;
}

/** Anything present gets at least a pixel, for one small block can pin a page. */
function drawShares(pen, palette, sums, left, top, height) {
  for (let column = 0; column * COLOURS.length < sums.length; column++) {
    const parts = sums.subarray(column * COLOURS.length, (column + 1) * COLOURS.length);
    const total = parts.reduce((sum, part) => sum + part);
    for (let colour = parts.length - 1, below = total; colour >= 0; below -= parts[colour--]) {
      if (!parts[colour]) continue;
      const tall = Math.max(1, (height * below) / total);
      pen.fillStyle = palette[colour];
      pen.fillRect(left + column, top + height - tall, 1, tall);
    }
  }
}

class Explorer {
  strips = [];

  open(index) {
    $("strip").value = index;
    this.strip = this.decoded(index);
    this.selected = -1;
    this.show(0, Infinity);
  }

  decoded(index) {
    return (this.strips[index] ??= new Strip(data.strips[index]));
  }

  get columns() {
    return $("map").clientWidth - GUTTER;
  }

  show(from, rowBytes) {
    const whole = Math.ceil(this.strip.length / ROWS / 16) * 16;
    this.rowBytes = clamp(Math.round(rowBytes / 16) * 16, Math.min(FEWEST_BYTES_A_ROW, whole), whole);
    this.from = Math.round(clamp(from, 0, Math.max(0, this.strip.length - ROWS * this.rowBytes)));
    this.draw();
  }

  /** Keeps `position` at its place in the view. */
  zoom(factor, position = this.from + (ROWS * this.rowBytes) / 2) {
    const rowBytes = Math.max(FEWEST_BYTES_A_ROW, Math.round(this.rowBytes / factor / 16) * 16);
    this.show(position - ((position - this.from) * rowBytes) / this.rowBytes, rowBytes);
  }

  positionOf({ offsetX, offsetY }) {
    const row = clamp(Math.floor((offsetY * ROWS) / $("map").clientHeight), 0, ROWS - 1);
    const across = clamp((offsetX - GUTTER) / this.columns, 0, 1);
    return Math.min(Math.floor(this.from + (row + across) * this.rowBytes), this.strip.length - 1);
  }

  describe(position) {
    const { block, size, state } = this.strip.chunk(position);
    const absent = this.strip.isAbsent(position) ? "; this page is not resident" : "";
    $("detail").value = `${hex(this.strip.address(block))}: ${bytes(size)}, ${state}${absent}`;
  }

  find(text) {
    const address = /^(0x)?[0-9a-f]+$/i.test(text) ? BigInt(`0x${text.replace(/^0x/i, "")}`) : -1n;
    const holds = ({ start, end }) => BigInt(start) <= address && address < BigInt(end);
    const index = data.strips.findIndex(({ regions }) => regions.some(holds));
    if (index < 0) {
      $("detail").value = `${text} is not an address in the heap.`;
      return;
    }
    this.open(index);
    this.selected = this.strip.position(address);
    const rowBytes = Math.max(1024, this.strip.chunk(this.selected).size / 4);
    this.show(this.selected - (rowBytes * (ROWS + 1)) / 2, rowBytes);
    this.describe(this.selected);
  }

  draw() {
    const { strip, rowBytes, columns } = this;
    const pen = context($("map"));
    this.palette = COLOURS.map(colourOf);
    [this.paper, this.ink, this.faint] = ["paper", "ink", "faint"].map(colourOf);
    const pitch = $("map").clientHeight / ROWS;
    for (let row = 0; row < ROWS && this.from + row * rowBytes < strip.length; row++) {
      const [from, top] = [this.from + row * rowBytes, row * pitch];
      pen.fillStyle = this.faint;
      pen.fillText(hex(strip.address(from)), 0, top + pitch / 2);
      drawShares(pen, this.palette, strip.shares(from, rowBytes, columns), GUTTER, top + 1, pitch - 3);
      this.drawChunks(pen, from, top + 1, pitch - 3);
    }
    this.drawOverview();
    $("scale").value = `${bytes(rowBytes)} a row`;
  }

  /** Parts and labels the chunks that are wide enough. A step of one pixel passes the others. */
  drawChunks(pen, from, top, height) {
    const scale = this.columns / this.rowBytes;
    const end = Math.min(from + this.rowBytes, this.strip.length);
    const { paper, ink } = this;
    for (let at = from; at < end; ) {
      const { start, size, state, usage } = this.strip.chunk(Math.floor(at));
      const left = GUTTER + (Math.max(start, from) - from) * scale;
      const width = GUTTER + (Math.min(start + size, end) - from) * scale - left;
      if (start >= from && size * scale >= 4) {
        pen.fillStyle = paper;
        pen.fillRect(left, top, 1, height);
        const fits = (text) => pen.measureText(text).width + 8 < width;
        const label = width > 20 && [`${bytes(size)} ${state}`, `${size}`].find(fits);
        if (label) {
          const middle = start + (5 + pen.measureText(label).width / 2) / scale;
          pen.fillStyle = this.strip.isAbsent(middle) ? ink : usage === "free" ? "#000" : "#fff";
          pen.fillText(label, left + 5, top + height / 2 + 1);
        }
      }
      if (start <= this.selected && this.selected < start + size) {
        Object.assign(pen, { strokeStyle: ink, lineWidth: 2 });
        pen.strokeRect(left, top, width, height);
      }
      at = Math.max(start + size, at + 1 / scale);
    }
  }

  drawOverview() {
    const { strip } = this;
    const { clientWidth: width, clientHeight: height } = $("overview");
    const pen = context($("overview"));
    if (strip.overview?.length !== width * COLOURS.length) {
      strip.overview = strip.shares(0, strip.length, width);
    }
    drawShares(pen, this.palette, strip.overview, 0, 0, height);
    const part = Math.min(1, (ROWS * this.rowBytes) / strip.length);
    Object.assign(pen, { strokeStyle: this.ink, lineWidth: 2 });
    pen.strokeRect((width - 2) * (this.from / strip.length) + 1, 1, (width - 2) * part, height - 2);
  }
}
