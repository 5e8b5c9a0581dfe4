// The dialog that narrows the graph to a command, a process or a thread.

/** Of each kind, so many are listed. The filter finds the rest. */
const CHOICES_LISTED = 12, CHOICES_LISTED_OF_LAST_KIND = 100;

/** @typedef {{label: string, threads: number[], weights: Weights}} Choice */

/**
 * The choices of each kind that have samples of an event, heaviest first.
 * @param {Profile} profile
 * @param {number} event
 */
function gatherChoices({ threads, stacks }, event) {
  const sums = threads.map(noWeights);
  for (let stack = 0; stack < stacks.count; stack++) {
    if (stacks.event[stack] === event) stacks.addTo(stack, sums[stacks.thread[stack]]);
  }
  /** @type {[string, (thread: Thread) => string | null][]} */
  const kinds = [
    ["Commands", ({ command }) => command],
    ["Processes", ({ task }) => task && `${task.process} (pid ${task.pid})`],
    ["Threads", ({ task }) => task && `${task.name} (tid ${task.tid}, pid ${task.pid})`],
  ];
  const gathered = kinds.map(([title, labelOf]) => {
    /** @type {Map<string, Choice>} */
    const choices = new Map();
    threads.forEach((thread, number) => {
      const label = labelOf(thread), weights = sums[number];
      if (!label || !weights.some(Boolean)) return;
      const choice = choices.get(label) ?? { label, threads: [], weights: noWeights() };
      choices.set(label, choice);
      choice.threads.push(number);
      weights.forEach((weight, index) => (choice.weights[index] += weight));
    });
    return { title, choices: [...choices.values()].sort((a, b) => b.weights[AFTER] - a.weights[AFTER]) };
  });
  return gathered.filter(({ choices }) => choices.length > 0);
}

/**
 * @param {ReturnType<typeof gatherChoices>} kinds
 * @param {Measure} measure
 * @param {(choice: Choice | null) => void} choose
 */
function openChooser(kinds, measure, choose) {
  const dialog = dialogById("chooser"), filter = inputById("filter"), list = byId("choices");
  /** @type {(choice: Choice | null) => HTMLElement} */
  const offer = (choice) => {
    const take = () => {
      dialog.close();
      choose(choice);
    };
    const figures = element("span", "faint", choice ? measure.brief(choice.weights) : "");
    return button(take, element("bdi", "", choice?.label ?? "All threads"), figures);
  };
  const fill = () => {
    const wanted = filter.value.trim().toLowerCase();
    list.replaceChildren(...(wanted ? [] : [offer(null)]));
    for (const kind of kinds) {
      const fitting = kind.choices.filter(({ label }) => label.toLowerCase().includes(wanted));
      fitting.sort((a, b) => Number(b.label.toLowerCase() === wanted) - Number(a.label.toLowerCase() === wanted));
      const limit = kind === kinds.at(-1) ? CHOICES_LISTED_OF_LAST_KIND : CHOICES_LISTED, rest = fitting.length - limit;
      if (fitting.length > 0) list.append(element("h2", "", kind.title), ...fitting.slice(0, limit).map(offer));
      if (rest > 0) list.append(element("p", "faint", `and ${COUNT_FORMAT.format(rest)} more: type to find them`));
    }
    if (!list.firstChild) list.append(element("p", "faint", "Nothing has that name or id."));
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
