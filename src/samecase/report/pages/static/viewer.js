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
    if (key === "Enter" && !event.repeat) {
      const armed = target.form.querySelector(".armed");
      if (armed) armed.click();
      else if (target.name === "reason") {
        event.preventDefault();
        target.form.querySelector("[value=approve]").focus();
      }
    }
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
    const name = encodeURIComponent(target.value.trim());
    document.cookie = `samecase-name=${name}; max-age=31536000; path=/; samesite=strict`;
    for (const input of all("[data-remembered]")) input.value = target.value;
  }
});

// One decision is sent once, however often its button is pressed.
addEventListener("submit", (event) => {
  if (event.target.dataset.sent) event.preventDefault();
  if (event.target.method === "post") event.target.dataset.sent = "yes";
});

function say(words) {
  document.querySelector(".status").textContent = words;
}

// The next page of a large suite may take a few seconds.
let waiting;
addEventListener("beforeunload", () => (waiting = setTimeout(() => say("Working…"), 400)));

// After Back, the boxes must name what the page shows, and not what was chosen on leaving it.
addEventListener("pageshow", () => {
  clearTimeout(waiting);
  say("");
  all("form[data-submits]").forEach((form) => form.reset());
  all("form[data-sent]").forEach((form) => delete form.dataset.sent);
});

// A reader who is typing, selecting or has opened something would lose it.
const isInUse = (main) =>
  main.querySelector("details[open], :is(select, [type=search], [data-item]):focus") ||
  !getSelection().isCollapsed;

async function refresh(main) {
  if ((await (await fetch("/pulse")).text()) === main.dataset.live) return "";
  if (isInUse(main)) return "There are newer results. Reload the page to see them.";
  const response = await fetch(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  const ticked = all("input:checked", main).map((box) => box.value);
  for (const box of all("[type=checkbox]", fresh)) box.checked = ticked.includes(box.value);
  // A suite file that is being edited may not load for a moment.
  if (fresh.querySelector(".problem") === null && !isInUse(main)) main.replaceWith(fresh);
  return "";
}

async function follow() {
  const main = document.querySelector("main[data-live]");
  if (!main) return;
  const stopped = "The viewer has stopped, so this page may be outdated.";
  if (!document.hidden) say(await refresh(main).catch(() => stopped));
  setTimeout(follow, 1000);
}

const decisions = all("[data-item]:has(.decide)");
const next = location.hash && (document.querySelector("[data-item]:target") ?? decisions.at(-1));
(next || decisions[0])?.focus({ preventScroll: !next });
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  document.querySelector(".at-fault, .parting")?.scrollIntoView({ block: "nearest" });
}
follow();
