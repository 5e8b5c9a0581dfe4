// Makes and finds elements. Names only ever enter the page as text nodes, never as markup.

/** @param {string} id */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page lacks #${id}`);
  return found;
}

/** @param {string} id */
const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {string} id */
const dialogById = (id) => /** @type {HTMLDialogElement} */ (byId(id));

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {() => void} act
 * @param {(Node | string)[]} children
 */
function button(act, ...children) {
  const made = element("button", "", ...children);
  made.addEventListener("click", (click) => {
    click.stopPropagation();
    act();
  });
  return made;
}

/** @param {Func} func */
function nameWithTags(func) {
  const tags = [func.isCommand && "command", func.isKernel && "kernel", func.isInlined && "inlined"];
  return [element("bdi", "", func.label), ...tags.flatMap((tag) => (tag ? [element("span", "tag", tag)] : []))];
}

/**
 * Sizes a canvas in CSS pixels, which also clears it.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
function blankCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** @param {number} change */
const classOfChange = (change) => (change > 0 ? "grew" : change < 0 ? "shrank" : "faint");
