// Every page works without this. It adds keys, and keeps pages of unfinished runs current.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function move(step) {
  const items = all("[data-item]");
  const at = items.indexOf(document.activeElement.closest("[data-item]"));
  items[Math.min(Math.max(at + step, 0), items.length - 1)]?.focus();
}

function toDifference(step) {
  const rows = all("[data-difference]");
  const at = rows.indexOf(document.activeElement.closest("[data-difference]"));
  const row = rows[Math.min(Math.max(at + step, 0), rows.length - 1)];
  if (!row) return;
  for (const part of [row.closest("details"), ...row.children]) part?.setAttribute("open", "");
  row.focus();
}

function press(key) {
  const item = document.activeElement.closest("[data-item]");
  const target = all("[data-key]").find(
    (element) => element.dataset.key === key && [null, item].includes(element.closest("[data-item]")),
  );
  const reason = target?.form?.elements.reason;
  if (reason) {
    all(".armed").forEach((button) => button.classList.remove("armed"));
    target.classList.add("armed");
    reason.focus();
  } else if (target?.matches("a, button")) target.click();
  else target?.focus();
  return Boolean(target);
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  // Enter also ends a word in an input method, and must then decide nothing.
  if (event.isComposing || event.keyCode === 229) return;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox]), select")) {
    if (key === "Enter" && !event.repeat) target.form.querySelector(".armed")?.click();
    if (key === "Escape") {
      all(".armed").forEach((button) => button.classList.remove("armed"));
      target.blur();
      target.closest("[data-item]")?.focus();
    }
  } else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else if (key === "n" || key === "p") toDifference(key === "n" ? 1 : -1);
  else if (event.repeat || (key === "Enter" && !target.matches("[data-item]"))) return;
  else if (press(key)) event.preventDefault();
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits] select")) target.form.requestSubmit();
  if (target.matches("[data-remembered]")) {
    sessionStorage.setItem(target.name, target.value);
    recall();
  }
});

function recall() {
  for (const input of all("[data-remembered]")) {
    input.value = sessionStorage.getItem(input.name) ?? input.value;
  }
}

// A reader who is typing, selecting or has opened something would lose it.
const isInUse = (main) =>
  main.querySelector("details[open], :is(select, [type=search], [data-item]):focus") ||
  !getSelection().isCollapsed;

async function follow() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  try {
    if (!document.hidden && (await (await fetch("/pulse")).text()) !== main.dataset.live) {
      const response = await fetch(location.href);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("main");
      const ticked = all("input:checked", main).map((box) => box.value);
      for (const box of all("[type=checkbox]", fresh)) box.checked = ticked.includes(box.value);
      // A suite file that is being edited may not load for a moment.
      if (fresh.querySelector(".problem") === null && !isInUse(main)) main.replaceWith(fresh);
    }
  } catch {
    return; // The viewer has been stopped.
  }
  setTimeout(follow, 1000);
}

recall();
document.querySelector("[data-item]:has(.decide)")?.focus({ preventScroll: true });
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  document.querySelector(".at-fault, .parting")?.scrollIntoView({ block: "nearest" });
}
follow();
