// The theme, and what other scripts share. Every page reads well without its scripts.
"use strict";

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function setUpTheme(button) {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
  function show() {
    button.textContent = isDark() ? "Light" : "Dark";
    dispatchEvent(new Event("themechange"));
  }
  // A browser may deny storage to a local file; the choice then lasts for this page only.
  try {
    if (localStorage.acoTheme) root.dataset.theme = localStorage.acoTheme;
  } catch {}
  button.addEventListener("click", () => {
    root.dataset.theme = isDark() ? "light" : "dark";
    try {
      localStorage.acoTheme = root.dataset.theme;
    } catch {}
    show();
  });
  system.addEventListener("change", show);
  button.hidden = false;
  show();
}

async function unpack(text) {
  const characters = atob(text), bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

// Calls `follow` with the parts of the address after "#": now, when they change, and on a second click of one link.
function onAddress(follow) {
  const call = () => follow(new URLSearchParams(location.hash.slice(1)));
  addEventListener("hashchange", call);
  addEventListener("click", (event) => event.target.closest?.("a[href^='#']")?.getAttribute("href") === location.hash && call());
  call();
}

// The ids of the steps whose stacks the flame graph has.
const sampledSteps = new Set();

setUpTheme(document.getElementById("theme"));
