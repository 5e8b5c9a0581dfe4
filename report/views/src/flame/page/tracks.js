// The rows of the timeline, and how busy each is over time.

/** The dialog of threads finds the lighter ones. */
const MOST_TRACKS = 100;
/** A burst of this length has its full height, however long the recording is. */
const SHORTEST_BURST = 20e6;
const MOST_BINS_PER_PIXEL = 32;

/**
 * @typedef {Choice & {level: number, canOpen: boolean}} Track
 * @typedef {{busy: Float32Array, waiting: Float32Array, matching: Float32Array}} Activity The periods in each bin.
 */

/**
 * The events that the timeline shows beside one: waits go with the time on a CPU, and that with the waits.
 * @param {Profile} profile
 * @param {number} event
 */
function eventsInTimeline({ events }, event) {
  /** @type {(event: SampledEvent) => boolean} */
  const isOfWaits = ({ name }) => name.startsWith("offcpu-");
  const waits = events.findIndex(({ name }) => name === "offcpu-time");
  const other = isOfWaits(events[event]) ? events.findIndex((each) => !isOfWaits(each)) : waits;
  return other < 0 ? [event] : isOfWaits(events[event]) ? [other, event] : [event, other];
}

/**
 * All threads, then each process, and beneath those that are open their pools and threads. A group with one member
 * stands for it.
 * @param {Profile} profile
 * @param {number[]} events
 * @param {Set<string>} open The labels of groups.
 */
function listTracks(profile, events, open) {
  const sums = weighThreads(profile, events), running = weighThreads(profile, events.slice(0, 1));
  const threads = [...profile.threads.keys()].filter((thread) => sums[thread].some(Boolean));
  const tasks = new Set(threads.map((thread) => profile.threads[thread].task?.tid ?? 0));
  /** @type {Track[]} */
  const tracks = [{ label: "All threads", name: "All threads", threads, tasks, weights: noWeights(), level: 0, canOpen: false }];
  /** @type {(among: number[], kinds: string[], level: number) => void} */
  const add = (among, [kind, ...finer], level) => {
    const groups = kind ? groupThreads(profile, kind, among, running) : [];
    if (groups.length === 1) return add(among, finer, level);
    for (const group of groups.slice(0, MOST_TRACKS)) {
      const canOpen = group.tasks.size > 1, [thread] = groupThreads(profile, "Threads", group.threads, running);
      const name = kind !== "Pools" ? group.name : canOpen ? `${group.name} ×${group.tasks.size}` : thread.name;
      tracks.push({ ...group, name, level, canOpen });
      if (canOpen && open.has(group.label)) add(group.threads, finer, level + 1);
    }
  };
  add(threads, ["Processes", "Pools", "Threads"], 0);
  return tracks;
}

/**
 * How long a bin is. It holds a few samples even of one thread, and a whole number of ticks.
 * @param {Span} span
 * @param {number} pixels
 * @param {Clock} clock
 * @param {SampledEvent} event
 */
function binLength([from, to], pixels, { tick }, event) {
  const pixel = (to - from) / pixels, period = event.quantity === "time" && !event.name.startsWith("offcpu-") ? meanPeriod(event.totals, AFTER) : 0;
  const sampled = Math.min(4 * period, SHORTEST_BURST * 2, (to - from) / 50);
  return Math.ceil(Math.max(pixel / MOST_BINS_PER_PIXEL, Math.min(pixel, SHORTEST_BURST), sampled) / tick) * tick;
}

/**
 * @param {Profile} profile With the stacks that the graph has.
 * @param {Track[]} tracks
 * @param {{events: number[], event: number, span: Span, bin: number, marked: Uint8Array | null}} what
 * @returns {Activity[]}
 */
function gatherActivity({ stacks, spells, threads, sites }, tracks, { events, event, span: [from, to], bin, marked }) {
  const bins = Math.ceil((to - from) / bin), { first, time, period, samples } = spells;
  const all = tracks.map(() => ({ busy: new Float32Array(bins), waiting: new Float32Array(bins), matching: new Float32Array(bins) }));
  /** @type {Activity[][]} */
  const ofThread = threads.map(() => []);
  tracks.forEach((track, number) => track.threads.forEach((thread) => ofThread[thread].push(all[number])));
  /** @type {(stack: number, column: Float32Array) => void} */
  const add = (stack, column) => {
    for (let spell = first[stack]; spell < first[stack + 1] && time[spell] < to; spell++) {
      const start = time[spell] - from;
      if (samples[spell] && start >= 0) column[Math.floor(start / bin)] += period[spell];
      const end = samples[spell] ? 0 : Math.min(start + period[spell], to - from);
      for (let at = Math.max(0, Math.floor(start / bin)); at * bin < end; at++) {
        column[at] += Math.min(end, (at + 1) * bin) - Math.max(start, at * bin);
      }
    }
  };
  for (let stack = 0; stack < stacks.count; stack++) {
    let frame = stacks.start[stack];
    const end = stacks.start[stack + 1];
    if (frame === end || !events.includes(stacks.event[stack])) continue;
    if (!marked || stacks.event[stack] !== event) frame = end;
    while (frame < end && !marked?.[sites.func[stacks.frames[frame]]]) frame++;
    for (const activity of ofThread[stacks.thread[stack]]) {
      add(stack, stacks.isWait[stack] ? activity.waiting : activity.busy);
      if (frame < end) add(stack, activity.matching);
    }
  }
  return all;
}
