// Makes a double click, or an Enter that is held or hammered, act once.

// The usual limit of a double click.
const PAUSE_MS = 500;

/**
 * A form's buttons rest for a moment after `pause`, and say so. A call can end, and the next question
 * can appear under the pointer, between the two halves of a double click.
 * @param {HTMLElement} form @param {HTMLElement[]} buttons @param {() => boolean} isBusy
 */
export function actOnce(form, buttons, isBusy = () => false) {
  let isPaused = false;
  let timer = 0;

  function draw() {
    for (const each of buttons) each.ariaDisabled = String(isPaused || isBusy());
  }

  function pause() {
    isPaused = true;
    draw();
    clearTimeout(timer);
    timer = setTimeout(() => {
      isPaused = false;
      draw();
    }, PAUSE_MS);
  }

  /** Each press that is too early begins the pause again. */
  function mayAct() {
    if (isPaused) pause();
    return !isPaused && !isBusy();
  }

  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.repeat) return;
    event.preventDefault();
    if (isPaused) pause();
  });
  for (const each of buttons) {
    // A system may allow a slower double click than the pause.
    each.addEventListener("click", ignoreSecondClick, { capture: true });
  }
  return { draw, pause, mayAct };
}

/** @param {MouseEvent} event */
export function ignoreSecondClick(event) {
  if (event.detail < 2) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}
