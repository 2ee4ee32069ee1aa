// Every page works without this. It adds keys, and keeps pages of unfinished runs current.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function move(step) {
  const items = all("[data-item]:not(details:not([open]) *)");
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
  if (target?.matches("a, button, summary, [type=radio]")) target.click();
  else target?.focus();
  if (target?.name === "decision") target.form.elements.reason.focus();
  return Boolean(target);
}

function clearChoice(form) {
  for (const box of all(":checked", form)) box.checked = false;
}

function leave(field) {
  if (field.form?.elements.decision) clearChoice(field.form);
  field.blur();
  field.closest("[data-item]")?.focus();
}

// Someone who has labelled in another browser goes on where they were.
async function showProgress(form) {
  const page = await (await fetch(location.href)).text();
  const isKnown = page.includes('data-key="u"');
  if (isKnown && !form.dataset.sent && form.elements.by.value !== form.elements.by.defaultValue) location.assign(location.href);
}

// The latest key that acted as a shortcut. While it is held, it must not type into a field.
let shortcut;

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isComposing = event.isComposing || event.keyCode === 229;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  // Only a plain, new press of Enter sends a form. In an input method, it ends a word.
  const isOddEnter = key === "Enter" && (isComposing || hasModifier || event.repeat);
  if (isOddEnter && target.closest(".decide")) event.preventDefault();
  if (isComposing || hasModifier) return;
  if (!event.repeat) shortcut = undefined;
  // Someone who has chosen may believe that they are still typing the reason.
  const isTyping =
    target.matches("input:not([type=checkbox], [type=radio]), select") ||
    target.form?.elements.decision?.value;

  if (key === shortcut) event.preventDefault();
  else if (key === "Escape" && target.form) leave(target);
  else if (key === "Enter" && target.name === "by" && target.form.elements.level) {
    event.preventDefault();
    leave(target);
    showProgress(target.form);
  } else if (isTyping) return;
  else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else if (key === "n" || key === "p") toDifference(key === "n" ? 1 : -1);
  else if (event.repeat || (key === "Enter" && !target.matches("[data-item]"))) return;
  else if (press(key)) {
    event.preventDefault();
    shortcut = key;
  }
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-submits] select")) target.form.requestSubmit();
  if (target.name === "decision") {
    all("form.decide").filter((form) => form !== target.form).forEach(clearChoice);
  }
  if (target.matches("[data-remembered]")) {
    const name = encodeURIComponent(target.value.trim());
    document.cookie = `samecase-name=${name}; max-age=31536000; path=/; samesite=strict`;
    for (const input of all("[data-remembered]")) input.value = target.value;
  }
});

// A label waits this long, so that a doubled key or click does not reach the next output.
const LABEL_MILLISECONDS = 250;

// One decision is sent once, however often its button is pressed.
addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.dataset.sent) return event.preventDefault();
  if (submitter?.name === "level" && !submitter.matches(".chosen")) {
    event.preventDefault();
    submitter.classList.add("chosen");
    setTimeout(() => {
      delete form.dataset.sent;
      form.requestSubmit(submitter);
    }, LABEL_MILLISECONDS);
  }
  if (form.method === "post") form.dataset.sent = "yes";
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
  all(".chosen").forEach((button) => button.classList.remove("chosen"));
});

// A reader who is typing, selecting or has opened something would lose it.
const isInUse = (main) =>
  main.querySelector("details[open]:not(.fold), :is(select, [type=search], [data-item]):focus") ||
  !getSelection().isCollapsed;

async function refresh(main) {
  if ((await (await fetch("./pulse")).text()) === main.dataset.live) return "";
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

const decisions = all("article[data-item]:has(.decide)");
const next = location.hash && (document.querySelector("[data-item]:target") ?? decisions.at(-1));
(next || decisions[0])?.focus({ preventScroll: !next });
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  document.querySelector(".at-fault, .parting")?.scrollIntoView({ block: "nearest" });
}
follow();
