// Draws the timeline, and turns drags and clicks on it into ranges and threads.

/** In CSS pixels, as in page.css. */
const TRACK = 18;
/** A shorter drag is a click. */
const LEAST_DRAG = 3;
/** The least room between two times on the axis. */
const AXIS_GAP = 90;

class Timeline {
  /**
   * @param {Profile} profile
   * @param {Clock} clock
   * @param {(change: Partial<View>) => void} go
   */
  constructor(profile, clock, go) {
    this.clock = clock;
    this.go = go;
    this.extent = extentOf(profile.spells, clock);
    this.profile = profile;
    this.view = firstView(profile);
    /** @type {Uint8Array | null} */
    this.marked = null;
    /** @type {Set<string>} */
    this.open = new Set();
    /** @type {Track[]} */
    this.tracks = [];
    /** @type {unknown[]} What is drawn now. */
    this.drawn = [];
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("activity"));
    new ResizeObserver(() => this.refresh()).observe(byId("lanes"));
    this.canvas.addEventListener("pointerdown", (down) => down.button === 0 && this.drag(down));
  }

  get span() {
    return this.view.window ?? this.extent;
  }

  /**
   * @param {Profile} profile With the stacks that the graph has, and the weights of all time.
   * @param {View} view
   * @param {Uint8Array | null} marked
   */
  show(profile, view, marked) {
    Object.assign(this, { profile, view, marked });
    this.refresh();
  }

  refresh() {
    const { profile, view, marked, span } = this, width = byId("lanes").clientWidth, events = eventsInTimeline(profile, view.event);
    const state = [profile.stacks.frames, view.event, this.open.size, marked, ...span, width, devicePixelRatio, document.documentElement.className];
    const firstChange = state.findIndex((part, at) => part !== this.drawn[at]);
    if (width === 0) return;
    this.drawn = state;
    if (firstChange >= 0 && firstChange < 3) this.nameTracks(listTracks(profile, events, this.open));
    if (firstChange >= 0) this.paint(width, events);
    const chosen = new Set(view.threads);
    byId("names").querySelectorAll(".track").forEach((name, number) => {
      const isChosen = number === 0 ? chosen.size === 0 : this.tracks[number].threads.every((thread) => chosen.has(thread));
      name.setAttribute("aria-pressed", String(isChosen));
    });
    this.shade("chosen", view.range);
    this.shade("compared", view.baseline);
  }

  /** @param {Track[]} tracks */
  nameTracks(tracks) {
    this.tracks = tracks;
    byId("names").replaceChildren(...tracks.map(({ label, name, level, canOpen, threads }, number) => {
      const toggle = () => {
        if (!this.open.delete(label)) this.open.add(label);
        this.refresh();
      };
      const opener = canOpen ? button(toggle, this.open.has(label) ? "▾" : "▸") : element("span", "");
      opener.className = "opener";
      opener.style.marginLeft = `${10 * level}px`;
      const chooser = Object.assign(element("button", "track", element("bdi", "", name)), { title: `${label}\nCtrl or Shift adds to the others` });
      chooser.addEventListener("click", ({ ctrlKey, metaKey, shiftKey }) => {
        this.go({ threads: number === 0 ? [] : toggled(ctrlKey || metaKey || shiftKey ? this.view.threads : [], threads) });
      });
      return element("div", "", opener, chooser);
    }));
  }

  /**
   * Solid is the mean over a pixel, and pale its busiest moment.
   * @param {number} width
   * @param {number[]} events
   */
  paint(width, events) {
    const { canvas, profile, tracks, span, marked, view } = this, running = profile.events[events[0]];
    const bin = binLength(span, width, this.clock, running), binsPerPixel = (span[1] - span[0]) / bin / width;
    const all = gatherActivity(profile, tracks, { events, event: view.event, span, bin, marked });
    const context = blankCanvas(canvas, width, tracks.length * TRACK), theme = Painter.readTheme(), [warm, , cool] = profile.legend;
    /** @type {(column: Float32Array) => number} */
    const peakOf = (column) => column.reduce((most, value) => Math.max(most, value), 0);
    /** @type {(column: Float32Array, track: number, full: number, colour: string, alphas: number[]) => void} */
    const draw = (column, track, full, colour, [ofMean, ofPeak]) => {
      context.fillStyle = colour;
      for (let x = 0; x < width; x++) {
        const part = column.subarray(Math.floor(x * binsPerPixel), Math.ceil((x + 1) * binsPerPixel));
        const peak = peakOf(part), mean = part.reduce((sum, value) => sum + value, 0) / part.length;
        for (const [value, alpha, size] of peak > 0 ? [[peak, ofPeak, peak > 4 * mean ? 2 : 1], [mean, ofMean, 1]] : []) {
          const height = Math.max(1, Math.min(1, value / full) * (TRACK - 2));
          context.globalAlpha = alpha;
          context.fillRect(x, (track + 1) * TRACK - 1 - height, size, height);
        }
      }
    };
    // A full track is at least one busy CPU. Other events have no such measure, so their tracks share one.
    const least = running.quantity === "time" ? bin : Math.max(0, ...all.slice(1).map(({ busy }) => peakOf(busy)));
    all.forEach(({ busy, waiting, matching }, track) => {
      const full = Math.max(least, peakOf(busy)), allWaiting = bin * tracks[track].tasks.size;
      draw(waiting, track, allWaiting, cool, [0.45, 0]);
      draw(busy, track, full, warm, marked ? [0.3, 0.15] : [1, 0.5]);
      draw(matching, track, view.event === events[0] ? full : allWaiting, theme.accent, [1, 0.6]);
    });
    this.markAxis(width);
  }

  /** @param {number} width */
  markAxis(width) {
    const [from, to] = this.span, least = Math.max(((to - from) * AXIS_GAP) / width, this.clock.tick), power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((digit) => digit * power >= least) ?? 10), marks = [];
    for (let time = Math.ceil(from / step) * step; time < to - step / 2; time += step) {
      const mark = element("span", "", `${time / 1e9} s`);
      mark.style.left = `${percent(time - from, to - from)}%`;
      marks.push(mark);
    }
    byId("axis").replaceChildren(...marks);
  }

  /**
   * @param {string} id
   * @param {Span | null} span
   */
  shade(id, span) {
    const [from, to] = this.span, [left, right] = (span ?? [0, 0]).map((time) => percent(time - from, to - from));
    byId(id).hidden = !span;
    Object.assign(byId(id).style, { left: `${left}%`, width: `${right - left}%` });
  }

  /** @param {PointerEvent} down */
  drag(down) {
    const { canvas } = this, [from, to] = this.span, { left, width } = canvas.getBoundingClientRect();
    const compares = this.view.range !== null && (down.shiftKey || byId("compare").getAttribute("aria-pressed") === "true");
    /** @type {(now: PointerEvent) => Span | null} */
    const spanUntil = (now) => {
      const [a, b] = [down, now].map(({ clientX }) => from + Math.max(0, Math.min(1, (clientX - left) / width)) * (to - from));
      return Math.abs(now.clientX - down.clientX) < LEAST_DRAG ? null : onTicks([Math.min(a, b), Math.max(a, b)], this.clock);
    };
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (move) => {
      this.shade(compares ? "compared" : "chosen", spanUntil(move));
      inputById(compares ? "baseline" : "range").value = spanText(spanUntil(move));
    };
    canvas.onpointerup = canvas.onpointercancel = (up) => {
      canvas.onpointermove = canvas.onpointerup = canvas.onpointercancel = null;
      const span = spanUntil(up);
      if (up.type === "pointercancel" || (!span && !this.view.range)) this.refresh();
      else this.go(compares ? { baseline: span } : span ? { range: span } : { range: null, baseline: null });
    };
  }
}
