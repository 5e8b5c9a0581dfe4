// Connects the mouse, the keys and the buttons to the app, and starts it.

/**
 * What both a button and a key can do, by the id of the button.
 * @param {App} app
 */
function makeCommands(app) {
  /** @type {(change: () => void) => () => void} */
  const showing = (change) => () => {
    change();
    app.show();
  };
  /** @type {(id: string) => () => void} */
  const toggling = (id) => showing(() => (byId(id).hidden = !byId(id).hidden));
  const selection = { chosen: () => app.view.threads, choose: (/** @type {number[]} */ threads) => app.go({ threads }) };
  return {
    back: () => stepsTaken() > 0 && history.back(),
    invert: () => app.go({ inverted: !app.view.inverted, path: app.view.merged === ALL ? [] : [app.view.merged] }),
    inlined: () => app.toggleInlined(),
    own: () => app.go({ inlinedSelf: !app.view.inlinedSelf }),
    fold: () => app.go({ foldsRecursion: !app.view.foldsRecursion }),
    commands: () => app.go({ showsCommands: !app.view.showsCommands, merged: ALL, path: [] }),
    icicle: () => app.adjust({ icicle: !app.view.icicle }),
    before: () => app.adjust({ side: BEFORE }),
    vanished: () => app.adjust({ side: BEFORE }),
    after: () => app.adjust({ side: AFTER }),
    list: toggling("bottom"),
    time: toggling("timeline"),
    closer: () => app.view.range && app.go({ window: app.view.range }),
    whole: () => app.go(app.view.window ? { window: null } : { range: null, baseline: null }),
    compare: () => byId("compare").setAttribute("aria-pressed", String(byId("compare").getAttribute("aria-pressed") !== "true")),
    theme: showing(() => document.documentElement.classList.toggle("dark")),
    help: () => dialogById("keys").showModal(),
    threads: () => openChooser(gatherChoices(app.graph.scene.tree.profile, app.view.event), app.graph.scene.measure, selection),
  };
}

/**
 * @param {App} app
 * @param {ReturnType<typeof makeCommands>} commands
 */
function connectKeys(app, commands) {
  const { graph, profile } = app, field = inputById("search");
  /** @type {(move: () => void) => () => void} */
  const moving = (move) => () => {
    graph.frame.focus();
    move();
    app.showStatus(graph.cursor);
  };
  const pointedAt = () => (graph.hovered && !graph.hovered.narrow ? graph.hovered.box : graph.cursor);
  const copy = () => navigator.clipboard.writeText(pointedAt().path().map((func) => profile.functions[func].full).join("\n"));
  /** @type {(verb: Rule["verb"]) => () => void} */
  const ruling = (verb) => () => {
    const func = app.view.picked === ALL ? pointedAt().func : app.view.picked;
    if (func !== ALL && !profile.functions[func].isCommand) app.addRule({ verb, kind: "function", value: String(func) });
  };
  const keys = new Map(Object.entries({
    ArrowLeft: moving(() => graph.moveSideways(-1)),
    ArrowRight: moving(() => graph.moveSideways(1)),
    ArrowUp: moving(() => graph.moveVertically(true)),
    ArrowDown: moving(() => graph.moveVertically(false)),
    n: moving(() => app.visitMatch(1)),
    N: moving(() => app.visitMatch(-1)),
    Enter: () => app.zoom(graph.cursor),
    Backspace: commands.back,
    Escape: () => app.escape(),
    "/": () => field.select(),
    "?": commands.help,
    b: () => (app.view.side === AFTER ? commands.before() : commands.after()),
    c: async () => {
      byId("status").textContent = await Promise.resolve().then(copy)
        .then(() => "The stack is copied.", () => "The browser does not let this page copy.");
    },
    d: commands.theme,
    e: () => profile.events.length > 1 && app.go({ event: (app.view.event + 1) % profile.events.length }),
    f: commands.list,
    g: commands.commands,
    i: commands.invert,
    l: () => byId("inlined").hidden || commands.inlined(),
    m: () => app.merge(pointedAt().func),
    o: () => byId("own").hidden || commands.own(),
    r: commands.fold,
    s: () => app.adjust({ picked: pointedAt().func }),
    t: () => byId("threads").hidden || commands.threads(),
    u: commands.icicle,
    z: commands.closer,
    C: ruling("collapse"),
    F: ruling("focus"),
    H: ruling("hide"),
    T: () => byId("time").hidden || commands.time(),
    Z: commands.whole,
  }));
  document.addEventListener("keydown", (press) => {
    const { key, target } = press, isModified = press.ctrlKey || press.metaKey || press.altKey;
    if (press.defaultPrevented || press.isComposing || document.querySelector("dialog[open]")) return;
    const isForControl = (target instanceof HTMLInputElement && target.type === "text")
      || (target instanceof HTMLSelectElement && (key === "Enter" || key.startsWith("Arrow")))
      || (key === "Enter" && target instanceof Element && target.matches("button, summary"));
    let act = isModified || isForControl ? undefined : keys.get(key);
    if (target === field) {
      act = key === "Enter" ? keys.get("n") : key === "Escape" ? moving(() => app.adjust({ query: "", picked: ALL })) : undefined;
    }
    // The browser's own search cannot see into a canvas.
    if (key === "f" && (press.ctrlKey || press.metaKey)) act = keys.get("/");
    if (!act) return;
    press.preventDefault();
    act();
  });
}

/** @param {App} app */
function connectMouse(app) {
  const { graph } = app, { canvas } = graph.painter, tooltip = byId("tooltip");
  const leave = () => {
    graph.hover(undefined);
    tooltip.hidden = true;
  };
  canvas.addEventListener("mousemove", (mouse) => {
    const placed = graph.under(mouse);
    if (!placed) return leave();
    if (placed !== graph.hovered) tooltip.replaceChildren(...app.describe(placed));
    graph.hover(placed);
    tooltip.hidden = false;
    const { offsetWidth, offsetHeight } = tooltip, below = mouse.clientY + 18;
    tooltip.style.left = `${Math.max(0, Math.min(mouse.clientX + 12, innerWidth - offsetWidth - 6))}px`;
    tooltip.style.top = `${below + offsetHeight < innerHeight ? below : Math.max(0, mouse.clientY - offsetHeight - 12)}px`;
  });
  canvas.addEventListener("mouseleave", leave);
  graph.frame.addEventListener("wheel", leave, { passive: true });
  canvas.addEventListener("click", (mouse) => {
    const placed = graph.under(mouse);
    graph.showsCursor = false;
    if (placed) app.zoom(placed.narrow?.[0] ?? placed.box);
    else app.adjust({ picked: ALL });
  });
  canvas.addEventListener("contextmenu", (mouse) => {
    const placed = graph.under(mouse);
    if (!placed || placed.narrow) return;
    mouse.preventDefault();
    app.adjust({ picked: placed.box.func });
  });
  for (const pane of [graph.frame, byId("functions")]) pane.addEventListener("scroll", () => app.saveAddressSoon());
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.addEventListener("click", ({ target, offsetX, offsetY }) => {
      const isInside = offsetX >= 0 && offsetY >= 0 && offsetX < dialog.offsetWidth && offsetY < dialog.offsetHeight;
      if (target === dialog && !isInside) dialog.close();
    });
  }
}

/**
 * A window that moves to another screen may keep its size and change its density.
 * @param {App} app
 */
function followDensity(app) {
  matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", () => {
    app.show();
    followDensity(app);
  }, { once: true });
}

/** @param {string[]} warnings */
function showWarnings(warnings) {
  const box = /** @type {HTMLDetailsElement} */ (byId("warnings")), [first, ...rest] = warnings;
  box.hidden = warnings.length === 0;
  box.firstElementChild?.append(`Warning: ${first}`, element("b", "", rest.length > 0 ? ` (and ${rest.length} more)` : ""));
  box.lastElementChild?.append(...rest.map((warning) => element("li", "", `Warning: ${warning}`)));
}

/** @param {Profile} profile */
function run(profile) {
  for (const id of ["tools", "main"]) byId(id).hidden = false;
  byId("message").hidden = true;
  byId("event").hidden = profile.events.length < 2;
  byId("threads").hidden = profile.threads.length < 2;
  byId("inlined").hidden = byId("own").hidden = !profile.functions.some((func) => func.isInlined);
  byId("time").hidden = byId("timeline").hidden = !profile.clock;
  byId("event").append(...profile.events.map(({ name }, number) => new Option(name, String(number))));

  const app = new App(profile), commands = makeCommands(app);
  for (const [id, command] of Object.entries(commands)) byId(id).addEventListener("click", command);
  byId("event").addEventListener("change", () => app.go({ event: Number(inputById("event").value) }));
  byId("search").addEventListener("input", () => app.adjust({ query: inputById("search").value, picked: ALL }));
  for (const id of ["range", "baseline"]) {
    byId(id).addEventListener("change", () => {
      const text = inputById(id).value, span = parseSpan(text, profile.clock);
      inputById(id).setCustomValidity(span || !text.trim() ? "" : "Write two times from the start, such as 2s,2.5s");
      if (!inputById(id).reportValidity()) return;
      app.go({ [id]: span });
      app.graph.frame.focus();
    });
  }
  byId("chooser").addEventListener("close", () => app.graph.frame.focus());
  addEventListener("popstate", () => app.followAddress());
  connectKeys(app, commands);
  connectMouse(app);
  followDensity(app);
  app.followAddress();
  app.graph.frame.focus();
  return app;
}

async function start() {
  /** @type {App | undefined} */
  let app = undefined;
  const darkness = matchMedia("(prefers-color-scheme: dark)");
  darkness.onchange = () => {
    document.documentElement.classList.toggle("dark", darkness.matches);
    app?.show();
  };
  document.documentElement.classList.toggle("dark", darkness.matches);
  try {
    const profile = await readProfile();
    document.title = byId("title").textContent = profile.title;
    showWarnings(profile.warnings);
    byId("filters").textContent = profile.filters.length > 0 ? `Made with ${profile.filters.join(" ")}` : "";
    if (profile.frameCount > 0) app = run(profile);
    else byId("message").textContent = "There are no samples to draw.";
  } catch (error) {
    byId("message").hidden = false;
    byId("message").textContent = `This page cannot be shown: ${error}`;
    throw error;
  } finally {
    document.body.setAttribute("aria-busy", "false");
  }
}

start();
