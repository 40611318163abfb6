// What only the dashboard's pages do: say their age, refresh themselves, and remember chosen sessions.
"use strict";

const OLD_SECONDS = 10;

function showAge() {
  const line = document.getElementById("age");
  line.shownAt ??= Date.now();
  const seconds = Number(line.dataset.age) + Math.round((Date.now() - line.shownAt) / 1000);
  const [size, unit] = [[3600, "h"], [60, "min"], [1, "s"]].find(([size]) => seconds >= 2 * size) ?? [];
  line.querySelector("span").textContent = size ? `, ${Math.floor(seconds / size)} ${unit} ago` : "";
  if (seconds >= OLD_SECONDS) line.querySelector("a").hidden = false;
}

// Replaces each part of a live page that has changed. Tables keep their order and filter, and the focus its place.
function renew(region, fresh) {
  const focusable = (part) => [...part.querySelectorAll("a, button, input")];
  const parts = [...fresh.children].map((part) => {
    const old = document.getElementById(part.id);
    part.source = part.outerHTML;
    return old?.source === part.source ? old : Object.assign(part, { old });
  });
  const active = document.activeElement, holder = [...region.children].find((part) => part.contains(active));
  const place = holder && focusable(holder).indexOf(active), caret = [active.selectionStart, active.selectionEnd];
  for (const old of [...region.children]) if (!parts.includes(old)) old.remove();
  parts.forEach((part, index) => {
    if (part.parentNode === region) return;
    region.insertBefore(part, region.children[index] ?? null);
    part.old?.querySelectorAll(".scroll").forEach((old) => widths.unobserve(old));
    setUpTables(part, [...(part.old?.querySelectorAll("table") ?? [])]);
    if (holder && part.old === holder) {
      focusable(part)[place]?.focus({ preventScroll: true });
      if (active.type === "search") document.activeElement.setSelectionRange?.(...caret);
    }
    part.old = null;
  });
}

function keepFresh(region) {
  setTimeout(async () => {
    let fresh = null;
    try {
      const text = await (await fetch(location.href, { signal: AbortSignal.timeout(OLD_SECONDS * 1000) })).text();
      fresh = new DOMParser().parseFromString(text, "text/html").querySelector("[data-refresh]");
    } catch {}
    document.getElementById("stale").hidden = Boolean(fresh);
    keepFresh(region);
    if (fresh) renew(region, fresh);
  }, Number(region.dataset.refresh));
}

// The chosen sessions are kept in the address, and in the links to other pages and orders.
function keepChoices(form) {
  form.addEventListener("change", ({ target }) => {
    if (target.type !== "checkbox") return;
    for (const other of target.closest("tr").querySelectorAll(":checked")) other.checked = other === target;
    const [base, added] = ["base", "new"].map((side) => new FormData(form).getAll(side));
    const withChoices = (address) => {
      const url = new URL(address);
      for (const [side, ids] of [["base", base], ["new", added]]) ids.length ? url.searchParams.set(side, ids.join(" ")) : url.searchParams.delete(side);
      return url;
    };
    for (const link of form.querySelectorAll("[data-keeps]")) link.href = withChoices(link.href);
    history.replaceState(null, "", withChoices(location.href));
    form.querySelector("#chosen span").textContent = `${base.length} as base and ${added.length} as new`;
  });
}

if (document.getElementById("age")) {
  showAge();
  setInterval(showAge, 1000);
  document.addEventListener("click", (event) => event.target.matches("#age a") && (event.preventDefault(), location.reload()));
}
document.querySelectorAll("[data-refresh]").forEach(keepFresh);
document.querySelectorAll("#listing").forEach(keepChoices);
