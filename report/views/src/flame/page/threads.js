// The groups of threads that can be chosen, and the dialog that lists them.

/** Of each kind, so many are listed. The filter finds the rest. */
const CHOICES_LISTED = 12, CHOICES_LISTED_OF_LAST_KIND = 100;

/** @typedef {{label: string, name: string, threads: number[], tasks: Set<number>, weights: Weights}} Choice */

/**
 * For each kind of group, the label of a thread's and its name for short. A pool is the threads of one process
 * whose names differ only in their digits.
 * @type {Record<string, (thread: Thread) => string[] | null>}
 */
const GROUPINGS = {
  Commands: ({ command }) => (command ? [command, command] : null),
  Processes: ({ task }) => task && [`${task.line ?? task.process} (pid ${task.pid})`, task.line ?? task.process],
  Pools: ({ task }) => task && [`${task.name.replace(/\d+/g, "*")} (pool, pid ${task.pid})`, task.name.replace(/\d+/g, "*")],
  Threads: ({ task }) => task && [`${task.name} (tid ${task.tid}, pid ${task.pid})`, `${task.name} ${task.tid}`],
};

/**
 * The weights of each thread in some events.
 * @param {Profile} profile
 * @param {number[]} events
 */
function weighThreads({ threads, stacks }, events) {
  const sums = threads.map(noWeights);
  for (let stack = 0; stack < stacks.count; stack++) {
    const isThere = stacks.start[stack] < stacks.start[stack + 1];
    if (isThere && events.includes(stacks.event[stack])) stacks.addTo(stack, sums[stacks.thread[stack]]);
  }
  return sums;
}

/**
 * The groups of one kind among some threads, heaviest first.
 * @param {Profile} profile
 * @param {string} kind
 * @param {Iterable<number>} among
 * @param {Weights[]} sums
 */
function groupThreads({ threads }, kind, among, sums) {
  /** @type {Map<string, Choice>} */
  const choices = new Map();
  for (const number of among) {
    const [label, name] = GROUPINGS[kind](threads[number]) ?? [];
    if (!label) continue;
    const choice = choices.get(label) ?? { label, name, threads: [], tasks: new Set(), weights: noWeights() };
    choices.set(label, choice);
    choice.threads.push(number);
    choice.tasks.add(threads[number].task?.tid ?? 0);
    sums[number].forEach((weight, index) => (choice.weights[index] += weight));
  }
  return [...choices.values()].sort((a, b) => b.weights[AFTER] - a.weights[AFTER]);
}

/**
 * The choices of each kind that have samples of an event.
 * @param {Profile} profile
 * @param {number} event
 */
function gatherChoices(profile, event) {
  const sums = weighThreads(profile, [event]);
  return Object.keys(GROUPINGS).flatMap((title) => {
    const all = groupThreads(profile, title, profile.threads.keys(), sums);
    const choices = all.filter(({ weights, tasks }) => weights.some(Boolean) && (title !== "Pools" || tasks.size > 1));
    return choices.length > 0 ? [{ title, choices }] : [];
  });
}

/**
 * @param {Profile} profile
 * @param {number[]} chosen
 */
function choiceText(profile, chosen) {
  if (chosen.length === 0) return "All threads";
  const sums = profile.threads.map(noWeights);
  for (const kind of ["Threads", "Processes", "Pools", "Commands"]) {
    const [only, other] = groupThreads(profile, kind, chosen, sums);
    if (!only || other) continue;
    const whole = groupThreads(profile, kind, profile.threads.keys(), sums).find(({ label }) => label === only.label);
    if (whole?.threads.length === chosen.length) return only.label;
  }
  return counted(groupThreads(profile, "Threads", chosen, sums).length || chosen.length, "thread");
}

/**
 * The chosen threads with a group added, or taken away if it is among them.
 * @param {number[]} chosen
 * @param {number[]} group
 */
function toggled(chosen, group) {
  const all = new Set(chosen), isIn = group.every((thread) => all.has(thread));
  for (const thread of group) all[isIn ? "delete" : "add"](thread);
  return [...all].sort((a, b) => a - b);
}

/**
 * @param {ReturnType<typeof gatherChoices>} kinds
 * @param {Measure} measure
 * @param {{chosen: () => number[], choose: (threads: number[]) => void}} selection
 */
function openChooser(kinds, measure, { chosen, choose }) {
  const dialog = dialogById("chooser"), filter = inputById("filter"), list = byId("choices");
  /** @type {Map<HTMLInputElement, number[]>} */
  const boxes = new Map();
  const check = () => {
    const all = new Set(chosen());
    for (const [box, threads] of boxes) box.checked = threads.length > 0 ? threads.every((thread) => all.has(thread)) : all.size === 0;
  };
  /** @type {(choice: Choice | null) => HTMLElement} */
  const offer = (choice) => {
    const threads = choice?.threads ?? [], box = Object.assign(document.createElement("input"), { type: "checkbox", title: "Add to the others" });
    boxes.set(box, threads);
    box.addEventListener("change", () => {
      choose(choice ? toggled(chosen(), threads) : []);
      check();
    });
    const take = () => {
      dialog.close();
      choose(threads);
    };
    const figures = element("span", "faint", choice ? measure.brief(choice.weights) : "");
    return element("div", "", box, button(take, element("bdi", "", choice?.label ?? "All threads"), figures));
  };
  const fill = () => {
    const wanted = filter.value.trim().toLowerCase();
    boxes.clear();
    list.replaceChildren(...(wanted ? [] : [offer(null)]));
    for (const kind of kinds) {
      const fitting = kind.choices.filter(({ label }) => label.toLowerCase().includes(wanted));
      fitting.sort((a, b) => Number(b.label.toLowerCase() === wanted) - Number(a.label.toLowerCase() === wanted));
      const limit = kind === kinds.at(-1) ? CHOICES_LISTED_OF_LAST_KIND : CHOICES_LISTED, rest = fitting.length - limit;
      if (fitting.length > 0) list.append(element("h2", "", kind.title), ...fitting.slice(0, limit).map(offer));
      if (rest > 0) list.append(element("p", "faint", `and ${COUNT_FORMAT.format(rest)} more: type to find them`));
    }
    if (!list.firstChild) list.append(element("p", "faint", "Nothing has that name or id."));
    check();
  };
  filter.value = "";
  filter.oninput = fill;
  dialog.onkeydown = (press) => {
    const stops = [filter, ...list.querySelectorAll("button"), byId("commands")];
    const at = stops.findIndex((stop) => stop === press.target);
    if (press.key === "ArrowDown") stops[at + 1]?.focus();
    else if (press.key === "ArrowUp") stops[at - 1]?.focus();
    else if (press.key === "Enter" && at === 0) list.querySelector("button")?.click();
    else return;
    press.preventDefault();
  };
  fill();
  dialog.showModal();
}
