const REFRESH_SECONDS = 15;
const isFramed = parent !== window;

function viewersZone() {
  try {
    return JSON.parse(localStorage.getItem("timezone")) || undefined; // As chosen in Airflow's own menu.
  } catch {
    return undefined;
  }
}

function localiseTimes() {
  const parts = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
  const format = new Intl.DateTimeFormat(undefined, { ...parts, timeZoneName: "short", timeZone: viewersZone() });
  for (const element of document.querySelectorAll("[datetime]")) {
    element.textContent = format.format(new Date(element.getAttribute("datetime")));
  }
}

async function refresh() {
  if (document.hidden) return;
  const reply = await fetch(location.href).catch(() => null);
  document.getElementById("stale").hidden = Boolean(reply?.ok);
  if (!reply?.ok) return;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
  const shown = document.querySelector("main");
  const focused = shown.contains(document.activeElement) && document.activeElement.getAttribute("href");
  shown.replaceWith(fresh);
  localiseTimes();
  [...fresh.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

// The address bar is Airflow's, so the view is kept after its "#". Only a new frame starts from there.
function keepViewInAddressBar() {
  const isNewFrame = !frameElement.dataset.hasShown;
  frameElement.dataset.hasShown = "yes";
  if (isNewFrame && parent.location.hash.startsWith("#?")) {
    location.replace(location.pathname + parent.location.hash.slice(1));
  } else {
    const view = location.search && `#${location.search}`;
    parent.history.replaceState(parent.history.state, "", parent.location.pathname + view);
  }
}

function followAirflow() {
  const host = parent.document.documentElement;
  const followTheme = () => {
    document.documentElement.style.colorScheme = host.classList.contains("dark") ? "dark" : "light";
  };
  followTheme();
  new MutationObserver(followTheme).observe(host, { attributeFilter: ["class"] });

  if (!parent.location.pathname.endsWith(location.pathname)) keepViewInAddressBar(); // Else Airflow does that.

  // Airflow's frame may neither navigate its parent nor open a window, so the parent does both.
  document.addEventListener("click", (click) => {
    const link = click.target.closest("a");
    const address = link?.getAttribute("href");
    if (!address || "?#".includes(address[0]) || click.ctrlKey || click.metaKey) return;
    click.preventDefault();
    if (link.target) {
      parent.open(address, "_blank", "noopener");
    } else {
      parent.history.pushState(null, "", address);
      parent.dispatchEvent(new PopStateEvent("popstate"));
    }
  });
}

localiseTimes();
if (isFramed) followAirflow();
if (document.body.dataset.view === "now") setInterval(refresh, REFRESH_SECONDS * 1000);
