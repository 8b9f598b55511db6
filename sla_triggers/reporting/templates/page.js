// Shows views and keeps them fresh. The frame itself never navigates: its history entries would outlive it in
// Airflow's UI, as presses of Back that do nothing.
const REFRESH_SECONDS = 15;
const PATIENCE_SECONDS = 10;
const isFramed = parent !== window;
const byId = (id) => document.getElementById(id);
let shownQuery = location.search;
let latestRequest = 0;

function viewersZone() {
  try {
    return JSON.parse(localStorage.getItem("timezone")) || undefined; // As chosen in Airflow's own menu.
  } catch {
    return undefined;
  }
}

const timeParts = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
const timeFormat = new Intl.DateTimeFormat(undefined, { ...timeParts, timeZoneName: "short", timeZone: viewersZone() });

function localiseTimes(root) {
  for (const element of root.querySelectorAll("time[datetime]")) {
    element.textContent = timeFormat.format(new Date(element.dateTime));
  }
}

function showTrouble(id) {
  for (const one of ["stale", "signed-out"]) byId(one).hidden = one !== id;
  document.body.classList.toggle("out-of-date", Boolean(id));
}

// A refresh leaves alone what has been typed. Another view brings its own.
async function show(query, { isRefresh = false } = {}) {
  const request = ++latestRequest;
  shownQuery = query;
  document.body.ariaBusy = !isRefresh;
  let fresh, isError;
  try {
    const signal = AbortSignal.timeout((isRefresh ? 1 : 12) * PATIENCE_SECONDS * 1000);
    const reply = await fetch(location.pathname + query, { signal });
    isError = reply.status >= 500;
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("page");
  } catch {}
  if (request !== latestRequest) return;
  document.body.ariaBusy = false;
  if (!fresh || isError) return showTrouble("stale");
  if (fresh.querySelector("[data-needs-login]")) return showTrouble("signed-out");
  showTrouble(null);
  localiseTimes(fresh);
  const part = (page) => (isRefresh ? page.querySelector("main") : page);
  const isSameView = fresh.dataset.view === byId("page").dataset.view;
  Idiomorph.morph(part(byId("page")), part(fresh));
  if (!isSameView) scrollTo(0, 0);
  if (!isRefresh && document.activeElement === document.body) document.querySelector("h1").focus({ preventScroll: true });
}

// In a frame the address bar is Airflow's, so the view is kept after its "#".
function queryInAddressBar() {
  return parent.location.hash.startsWith("#?") ? parent.location.hash.slice(1) : parent.location.search;
}

function go(query) {
  byId("notice").hidden = true;
  if (query !== shownQuery) {
    parent.history.pushState(parent.history.state, "", parent.location.pathname + (isFramed ? "#" : "") + query);
  }
  return show(query);
}

function signIn(link) {
  parent.location.assign(`${link.getAttribute("href")}?next=${encodeURIComponent(parent.location.href)}`);
}

document.addEventListener("click", (click) => {
  const link = click.target.closest("a");
  const address = link?.getAttribute("href");
  if (!address || click.ctrlKey || click.metaKey) return;
  if (!isFramed && !"?#".includes(address[0]) && !("signIn" in link.dataset)) return;
  click.preventDefault();
  if ("signIn" in link.dataset) signIn(link);
  else if (address[0] === "?") go(address);
  else if (address[0] === "#") byId(address.slice(1))?.scrollIntoView();
  // Airflow's frame may neither navigate its parent nor open a window, so the parent does both.
  else if (link.target) parent.open(address, "_blank", "noopener");
  else {
    parent.history.pushState(null, "", address);
    parent.dispatchEvent(new PopStateEvent("popstate"));
  }
});

document.addEventListener("submit", (submit) => {
  if (submit.target.id !== "search") return;
  submit.preventDefault();
  go(`?${new URLSearchParams([...new FormData(submit.target)].filter(([, value]) => value))}`);
});

function followHistory() {
  const follow = () => {
    if (parent.location.pathname.includes("/plugin/") || !isFramed) show(queryInAddressBar());
  };
  parent.addEventListener("popstate", follow);
  addEventListener("pagehide", () => parent.removeEventListener("popstate", follow));
  const query = queryInAddressBar();
  if (isFramed && query && query !== location.search) {
    history.replaceState(null, "", query); // Newer Airflows copy the frame's address into their own.
    show(query);
  }
}

function followTheme() {
  const host = parent.document.documentElement;
  const follow = () => {
    document.documentElement.style.colorScheme = host.classList.contains("dark") ? "dark" : "light";
  };
  follow();
  new MutationObserver(follow).observe(host, { attributeFilter: ["class"] });
}

function refresh() {
  const isLive = ["now", "health"].includes(byId("page").dataset.view);
  const isStale = document.body.classList.contains("out-of-date");
  if (!document.hidden && document.body.ariaBusy !== "true" && (isLive || isStale)) {
    show(shownQuery, { isRefresh: isLive && !isStale });
  }
}

localiseTimes(document);
if (isFramed) followTheme();
followHistory();
setInterval(refresh, REFRESH_SECONDS * 1000);
document.addEventListener("visibilitychange", refresh);
