// Every page works without this. It keeps pages current, and keeps drafts across reloads.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
const parsed = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

function keepCurrent(page) {
  const shown = new Map(all("[data-live]").map((region) => [region.id, region.innerHTML]));
  const writing = document.getElementById("writing");
  let busy = false, again = false, stream;

  async function refresh() {
    if (busy) return void (again = true);
    busy = true;
    try {
      const response = await fetch(page.dataset.path);
      const fresh = response.ok && (await parsed(response)).getElementById("page");
      // Signed out; or the run has ended or paused, and has a different page.
      if (response.redirected || (fresh && fresh.dataset.phase !== page.dataset.phase)) return reload();
      if (fresh) {
        all("[data-live]", fresh).forEach(show);
        if (!fresh.dataset.poll) delete page.dataset.poll;
      }
    } catch {
      // The server is restarting, and the next poll will try again.
    }
    await pause(0.25);
    busy = false;
    if (again) (again = false), refresh();
  }

  function reload() {
    stream?.close();
    const isHere = location.pathname + location.search === page.dataset.path;
    isHere ? location.reload() : location.replace(page.dataset.path);
  }

  function show(fresh) {
    const region = document.getElementById(fresh.id);
    if (!region || shown.get(fresh.id) === fresh.innerHTML || region.querySelector(".menu[open]")) return;
    shown.set(fresh.id, fresh.innerHTML);
    const focusable = () => all("a, button, summary", region);
    const focused = focusable().find((element) => element === document.activeElement);
    region.replaceChildren(...fresh.childNodes);
    // By what it is and not where, or Enter could land on a different button.
    focusable().find((element) => element.isEqualNode(focused ?? null))?.focus({ preventScroll: true });
  }

  function watch() {
    // A browser gives one site six connections, so hidden tabs hold none.
    stream?.close();
    if (document.hidden || !page.dataset.watch) return;
    stream = new EventSource(page.dataset.watch);
    stream.onmessage = () => ((writing.textContent = ""), refresh());
    stream.addEventListener("live", ({ data }) => {
      const { source, text } = JSON.parse(data);
      const soFar = source === "advisor" ? "Consulting the advisor…\n" : writing.textContent + text;
      writing.textContent = soFar.slice(-600);
    });
  }

  watch();
  document.addEventListener("visibilitychange", () => (watch(), document.hidden || refresh()));
  setInterval(() => page.dataset.poll && !document.hidden && refresh(), page.dataset.poll * 1000);
}

function keepDrafts() {
  const sent = JSON.parse(sessionStorage.getItem("sent") ?? "[]");
  // A draft goes only once its form was accepted. On the way to signing in again, it stays.
  if ("signedIn" in document.body.dataset && !document.querySelector(".problem")) {
    sent.forEach((name) => sessionStorage.removeItem(name));
  }
  sessionStorage.removeItem("sent");
  const nameOf = (field) => `draft ${field.dataset.draft}`;
  for (const field of all("[data-draft]")) {
    const draft = sessionStorage.getItem(nameOf(field));
    const fits = !field.options || [...field.options].some((option) => option.value === draft);
    if (draft !== null && fits && !new URLSearchParams(location.search).has(field.name)) field.value = draft;
    field.addEventListener("input", () => sessionStorage.setItem(nameOf(field), field.value));
  }
  document.addEventListener("submit", ({ target }) => {
    sessionStorage.setItem("sent", JSON.stringify(all("[data-draft]", target).map(nameOf)));
  });
}

// Sent from here, so that the chosen file stays in the form between its preview and its queueing.
function answerInPlace(form) {
  const answer = document.getElementById(form.dataset.answer);
  const say = (words) => answer.replaceChildren(Object.assign(document.createElement("p"), { className: "notice", textContent: words }));
  let latest = 0;
  form.addEventListener("input", () => (latest++, answer.replaceChildren()));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const body = new FormData(form, event.submitter), mine = ++latest;
    say("Reading the file…");
    try {
      const response = await fetch(form.action, { method: "POST", body });
      if (response.redirected) return location.assign(response.url);
      const fresh = await parsed(response);
      if (mine !== latest) return;
      all("noscript", fresh).forEach((element) => element.remove());
      answer.replaceChildren(...(fresh.getElementById(answer.id) ?? fresh.querySelector("main")).childNodes);
      answer.focus();
    } catch {
      say("The file could not be sent. If it has changed, choose it again; it can be up to 100 MB.");
    }
  });
}

async function loadInPlace(region) {
  const link = region.querySelector("a"), label = link.textContent;
  link.textContent = "Checking against the latest code…";
  const fresh = await fetch(link.href).then(parsed).then((page) => page.getElementById(region.id), () => null);
  fresh ? region.replaceChildren(...fresh.childNodes) : (link.textContent = label);
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(source.value);
  } catch {
    // Browsers keep the clipboard from plain HTTP, so the text is shown ready to copy.
    source.closest("details").open = true;
    source.focus();
    return source.select();
  }
  button.textContent = "Copied";
  await pause(2);
  button.textContent = button.dataset.label;
}

document.addEventListener("click", ({ target }) => {
  all(".menu[open]").forEach((menu) => (menu.open = menu.contains(target) && !target.closest("a")));
  if (target.dataset.copy) copy(target);
});
document.addEventListener("keydown", ({ key, ctrlKey, metaKey, target }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) target.form?.requestSubmit();
  if (key === "Escape") all(".menu[open]").forEach((menu) => ((menu.open = false), menu.firstElementChild.focus()));
});
document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

all("#page[data-poll]").forEach(keepCurrent);
all("form[data-answer]").forEach(answerInPlace);
all("[data-load]").forEach(loadInPlace);
keepDrafts();
